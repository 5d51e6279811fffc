"""Presets, and how a session's budget stands in for their limits."""

import pytest

from outlay_protocol.errors import Refusal
from outlayd.budget import presets
from outlayd.config import Config, PresetConfig
from tests.budget.support import Session

DOLLAR, MINUTE = 10**9, 60_000


def limits(account):
    names = ("depth", "children", "tokens", "usd", "time")
    return tuple(getattr(account, name).value for name in names)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quick", (1, 4, 10**6, DOLLAR, 10 * MINUTE)),
        ("normal", (3, 10, 10**7, 5 * DOLLAR, 60 * MINUTE)),
        ("deep", (6, 32, 5 * 10**7, 25 * DOLLAR, 240 * MINUTE)),
        ("unlimited", (6, 32, None, None, None)),
    ],
)
def test_the_built_in_presets_have_their_documented_limits(name, expected):
    assert limits(presets.find(name, Config()).new_account("pause")) == expected


def test_a_new_preset_takes_what_it_leaves_out_from_normal():
    config = Config(presets={"wide": PresetConfig(children=16)})
    account = presets.find("wide", config).new_account("pause")
    assert limits(account) == (3, 16, 10**7, 5 * DOLLAR, 60 * MINUTE)
    assert (account.children.source, account.depth.source) == ("config", "preset")


def test_an_unknown_preset_is_refused_with_the_known_ones():
    with pytest.raises(Refusal, match="quick, normal, deep, unlimited"):
        presets.find("huge", Config())


def test_a_session_budget_in_tokens_replaces_only_the_presets_tokens():
    account = Session(tokens=20_000_000).root(preset="normal").tree.account
    assert (account.tokens.value, account.usd.value) == (None, 5 * DOLLAR)


def test_a_session_budget_in_dollars_lifts_the_presets_dollars_and_tokens():
    session = Session(usd=20 * DOLLAR)
    call = session.call(session.root(preset="quick"), 2_000_000)
    assert call.outcome.cost.nanos > DOLLAR


@pytest.mark.parametrize("unit", ["tokens", "usd"])
def test_off_brings_the_presets_limit_back_with_what_was_spent(unit):
    session = Session(**{unit: 20 * DOLLAR})
    root = session.root(preset="quick", usd=20 * DOLLAR)
    session.spend(root, 1_500_000)
    session.set(getattr(session.account, unit), None)
    call = session.call(root)
    assert session.rules.parked(root.tree) == {call: [root.tree.account.tokens]}
