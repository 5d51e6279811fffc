"""A few seconds of the simulation, and proof that it notices a broken rule."""

import pytest

from outlayd.budget import requests
from outlayd.budget.accounts import Grant, Limit
from outlayd.budget.members import Chain, Reserve
from outlayd.budget.parking import Parking
from outlayd.budget.queues import LimitQueues
from outlayd.budget.requests import Request
from tests.budget.simulate import simulate

TREES = 2000
LIMITS = ("tokens", "usd", "helper_tokens", "time", "depth", "children")
COVERED = {
    *(f"{policy}: {limit}" for policy in ("pause", "finish", "fail") for limit in LIMITS),
    *(f"choice: {choice}" for choice in ("continue", "finish", "stop")),
    *(f"denied: {why}" for why in ("finishing", "too_small", "unfunded", "exhausted")),
    *("granted helper", "sharing helper", "helper wrote up", "answer from the reserve"),
    *("cancel", "crash", "cut stream", "cut off by a shrunken cap", "lowering"),
    "large limit ran out",
}


def test_random_trees_keep_every_rule():
    assert COVERED - simulate(TREES).keys() == set()


def free_without_holds(limit):
    return limit.most - limit.spent - limit.earmarked - limit.reserved


def lanes_shared_with_spawns(chain, accounts, init=Chain.__init__):
    init(chain, accounts)
    chain.limits = tuple((limit, False) for limit, _ in chain.limits)


BREAKS = {
    "holds are not counted": (Limit, "free", property(free_without_holds), "past a limit"),
    "a grant is not returned": (Grant, "close", lambda grant: None, "earmarks do not add up"),
    "nothing is kept for the answer": (Reserve, "top_up", lambda *_: None, "no closing call"),
    "nobody is told of a refund": (LimitQueues, "heads", lambda *_: [], "deadlock"),
    "a grant's calls wait for it": (Chain, "__init__", lanes_shared_with_spawns, "deadlock"),
    "a pause is never withdrawn": (Parking, "due", lambda *_, every: [], "still parked"),
    "time never runs out": (
        Request,
        "_time_shortage",
        lambda request, *_: (request.run.tree.account.time, 0),
        "after the time was up",
    ),
}


@pytest.mark.parametrize("name", BREAKS)
def test_the_simulation_catches_a_broken_rule(monkeypatch, name):
    *patch, complaint = BREAKS[name]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=complaint) as caught:
        simulate(TREES)
    assert "python -m tests.budget.simulate 1 " in caught.value.__notes__[0]


def test_the_simulation_catches_a_card_that_comes_early(monkeypatch):
    monkeypatch.setattr(requests, "returning", lambda lane: 0)
    monkeypatch.setattr(Limit, "attainable", Limit.free)
    with pytest.raises(AssertionError, match="before half was spent"):
        simulate(TREES)
