"""Grants and the pool. Here the least grant that is enough is 4,704 tokens."""

import pytest

from outlayd.budget.requests import Denied
from outlayd.budget.rules import RanOut
from tests.budget.support import Session


def test_a_pool_of_1m_grants_500k_and_300k_and_refuses_300k_more():
    session = Session(pool=1_000_000)
    root = session.root("finish")
    granted = [session.helper(root, tokens).grant.tokens.value for tokens in (500_000, 300_000)]
    assert granted == [500_000, 300_000]
    refusal = Denied("unfunded", needed=300_000, free=200_000, limit=session.pool.tokens)
    assert session.spawn(root, 300_000).outcome == refusal
    assert session.helper(root, 200_000).grant.tokens.value == 200_000


def test_a_refusal_names_the_limit_with_the_least_left():
    session = Session(pool=200_000)
    refusal = session.spawn(session.root("finish", tokens=250_000), 300_000).outcome
    assert (refusal.free, refusal.limit) == (200_000, session.pool.tokens)


@pytest.mark.parametrize("policy", ["pause", "finish", "fail"])
def test_with_no_pool_and_no_grants_nothing_about_spawning_changes(policy):
    session = Session(tokens=0)
    root = session.root(policy)
    helpers = [session.helper(root) for _ in range(5)]
    helpers.append(session.helper(helpers[0]))
    assert {(helper.grant, helper.reserve) for helper in helpers} == {(None, None)}
    assert (session.tokens.earmarked, session.pool.tokens.earmarked) == (0, 0)
    assert not any(isinstance(effect, RanOut) for effect in session.rules.effects)


def test_the_root_is_never_charged_to_the_pool():
    session = Session(pool=3000)
    root = session.root()
    session.spend(session.helper(root), 3000)
    assert session.state(session.call(session.helper(root))) == "pause"
    session.spend(root, 50_000)
    assert (session.pool.tokens.spent, session.tokens.spent) == (3000, 53_000)


def test_a_grant_too_small_for_a_first_and_a_closing_call_is_refused_with_the_minimum():
    session = Session()
    root = session.root()
    assert session.spawn(root, 4703).outcome == Denied("too_small", needed=4704)
    helper = session.helper(root, 4704)
    session.settle(session.call(helper))
    assert session.state(session.call(helper)) == "MakeClosingCall"
    assert session.call(helper, 1400, 2048, closing=True).outcome.output_tokens == 2048


def test_a_range_takes_what_is_free_and_fails_below_its_bottom():
    session = Session(pool=250_000)
    root = session.root("finish")
    spawns = [session.spawn(root, (50_000, 150_000)) for _ in range(3)]
    assert [spawn.outcome.grant.tokens.value for spawn in spawns[:2]] == [150_000, 100_000]
    assert (spawns[2].outcome.free, spawns[2].outcome.needed) == (0, 50_000)


@pytest.mark.parametrize(
    ("asked", "granted"),
    [(None, 60_000), (5000, 20_000), (30_000, 30_000), (900_000, 60_000), ((1, 10**6), 60_000)],
)
def test_every_request_is_clamped_between_the_floor_and_the_ceiling(asked, granted):
    session = Session()
    session.pool.floor, session.pool.ceiling = 20_000, 60_000
    assert session.helper(session.root(), asked).grant.tokens.value == granted


def test_what_is_spent_inside_a_grant_is_counted_once_and_the_rest_returns():
    session = Session(tokens=100_000)
    child = session.helper(session.root(), 60_000)
    grandchild = session.helper(child, 20_000)
    session.spend(grandchild, 5000)
    assert (session.tokens.free, child.grant.tokens.free) == (40_000, 40_000)
    session.rules.end(grandchild)
    session.rules.end(child)
    assert session.tokens.free == 95_000


def test_a_grant_that_the_parents_grant_cannot_fund_is_refused_and_no_person_is_asked():
    session = Session()
    child = session.helper(session.root("pause"), 50_000)
    refusal = Denied("unfunded", needed=60_000, free=50_000, limit=child.grant.tokens)
    assert session.spawn(child, 60_000).outcome == refusal


def test_spawns_made_together_by_one_run_are_funded_in_order_from_refunds():
    session = Session(pool=100_000)
    script = session.root()
    spawns = [session.spawn(script, tokens) for tokens in (70_000, 80_000, 10_000, 75_000)]
    assert [*map(session.state, spawns)] == ["RunBudget", "budget", "budget", "budget"]
    session.rules.end(spawns[0].outcome)
    assert [*map(session.state, spawns[1:])] == ["RunBudget", "RunBudget", "budget"]
    session.spend(spawns[1].outcome, 30_000)
    for spawn in spawns[1:3]:
        session.rules.end(spawn.outcome)
    assert session.state(spawns[3]) == "pause"


def test_spawns_made_together_by_one_run_keep_to_its_limit_of_children():
    session = Session()
    script = session.root(children=2)
    spawns = [session.spawn(script) for _ in range(5)]
    assert [*map(session.state, spawns)] == ["RunBudget"] * 2 + ["pause"] * 3
    session.go_on(script.tree, {})
    assert [*map(session.state, spawns)] == ["RunBudget"] * 4 + ["pause"]
    session.rules.finish(script.tree)
    assert spawns[4].outcome == Denied("finishing")


def test_a_root_that_expects_no_closing_call_can_grant_everything():
    session = Session(tokens=100_000)
    script = session.root()
    assert [session.helper(script, 50_000).grant.tokens.value for _ in range(2)] == [50_000] * 2
