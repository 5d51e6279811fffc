"""Running out, and the answers to a pause."""

import pytest

from outlayd.budget.rules import RanOut, Unparked
from tests.budget.support import Session


def parked_call(session, root, input_tokens=1000):
    call = session.call(session.helper(root), input_tokens)
    assert session.state(call) == "pause"
    return call


def spent_session(tokens):
    session = Session(tokens=tokens)
    session.spend(session.helper(session.root()), tokens)
    return session


def test_continue_raises_a_limit_by_its_original_size_each_time():
    session = spent_session(10_000)
    root = session.root()
    for _ in range(2):
        call = parked_call(session, root, 9000)
        assert session.go_on(root.tree, {}) == {session.tokens: 10_000}
        session.settle(call)
    assert session.tokens.value == 30_000


@pytest.mark.parametrize("more", [{}, {"tokens": 1}])
def test_continue_raises_enough_for_the_first_parked_step_at_its_full_output_cap(more):
    session = spent_session(5000)
    root = session.root()
    session.keep_reserve(root)  # it is empty, and takes its part of the raise first
    call = parked_call(session, root, 40_000)
    session.go_on(root.tree, more)
    assert (call.outcome.output_tokens, session.tokens.free) == (1000, 0)


def test_two_cards_on_one_account_never_double_a_raise():
    session = spent_session(10_000)
    first, second = session.root(), session.root()
    small, large = parked_call(session, first), parked_call(session, second, 9900)
    session.go_on(first.tree, {"tokens": 10_000})
    assert session.state(large) == "pause"
    session.go_on(second.tree, {"tokens": 15_000})
    assert session.tokens.value == 25_000
    assert (session.state(small), session.state(large)) == ("Hold", "Hold")


def test_a_raise_on_one_card_withdraws_another_whose_steps_then_fit():
    session = spent_session(10_000)
    first, second = session.root(), session.root()
    parked_call(session, first)
    other = parked_call(session, second)
    session.go_on(first.tree, {})
    assert session.state(other) == "Hold"
    assert Unparked(second.tree) in session.rules.effects
    assert session.go_on(second.tree, {}) == {}


def test_a_pause_withdraws_itself_when_another_trees_closing_call_leaves_room():
    session = Session(tokens=10_000)
    closer, waiter = session.root(), session.root()
    session.keep_reserve(closer, 6000)
    call = parked_call(session, waiter, 2000)
    session.settle(session.call(closer, 6400, 2048, closing=True), 500)
    assert session.state(call) == "Hold"


def test_room_for_one_parked_step_leaves_the_others_undisturbed():
    session = Session(tokens=10_000)
    keeper, root = session.root(), session.root()
    session.keep_reserve(keeper, 10_000)
    calls = [parked_call(session, root) for _ in range(3)]
    session.rules.effects.clear()
    session.keep_reserve(keeper, 10_000 - 2448 - 2000)
    assert [*map(session.state, calls)] == ["Hold", "pause", "pause"]
    session.settle(calls[0], 0)
    assert [*map(session.state, calls[1:])] == ["Hold", "pause"]
    assert not any(isinstance(effect, RanOut | Unparked) for effect in session.rules.effects)


def test_finish_lets_live_helpers_complete_if_a_shape_limit_ran_out():
    session = Session()
    root = session.root(children=1)
    helper, pending = session.helper(root), session.spawn(root)
    session.rules.finish(root.tree)
    assert pending.outcome.why == "finishing"
    assert session.state(session.call(helper)) == "Hold"


def test_finish_ends_helpers_without_another_call_if_money_ran_out():
    session = Session(pool=10_000)
    root = session.root()
    other, call = session.helper(root), parked_call(session, root, 20_000)
    session.rules.finish(root.tree)
    states = [session.state(one) for one in (call, session.call(other), session.call(root))]
    assert states == ["NoMoreCalls", "NoMoreCalls", "Hold"]


def test_time_runs_once_while_anything_works_and_not_otherwise():
    tree = Session().root().tree
    for change, now_ms in ((+1, 100), (+1, 200), (-1, 300), (-1, 400), (+1, 9000)):
        tree.count_work(change, now_ms)
    assert tree.working_ms(9050) == 350
