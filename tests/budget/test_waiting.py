"""Calls: holds, slots, and who waits for whom. A call's hold is 2,000 tokens unless it says."""

from outlayd.budget.requests import Hold
from tests.budget.jobs import quote
from tests.budget.support import Session


def helpers(session, count, **limits):
    root = session.root(**limits)
    return [session.helper(root) for _ in range(count)]


def test_a_hold_is_booked_on_every_account_or_on_none():
    session = Session(tokens=100_000, pool=3000)
    first, second = helpers(session, 2)
    session.call(first)
    assert session.state(session.call(second)) == "budget"
    limits = (session.tokens, session.pool.tokens, first.tree.account.tokens)
    assert [limit.held for limit in limits] == [2000, 2000, 2000]


def test_a_call_that_waits_for_money_has_no_slot():
    session = Session(pool=3000, slots=2)
    first, second = helpers(session, 2)
    session.call(first)
    assert session.state(session.call(second)) == "budget"
    assert session.state(session.call(session.root())) == "Hold"


def test_a_call_that_waits_for_a_slot_has_no_hold():
    session = Session(tokens=100_000, slots=1)
    first, second = (session.call(helper) for helper in helpers(session, 2))
    assert (session.state(second), session.tokens.held) == ("slot", 2000)
    session.settle(first)
    assert session.state(second) == "Hold"


def test_a_call_waits_for_another_hold_to_give_something_back():
    session = Session(tokens=3000)
    first, second = (session.call(helper) for helper in helpers(session, 2))
    assert session.state(second) == "budget"
    session.settle(first, 1000)
    assert second.outcome.output_tokens == 1000


def test_a_call_waits_for_a_live_grant_to_give_something_back():
    session = Session(tokens=10_000)
    root = session.root()
    granted = session.helper(root, 9000)
    call = session.call(session.helper(root))
    assert session.state(call) == "budget"
    session.rules.end(granted)
    assert session.state(call) == "Hold"


def test_a_small_call_does_not_pass_a_large_one_that_waits():
    session = Session(tokens=10_000)
    runs = helpers(session, 3)
    first, large, small = map(session.call, runs, (4000, 8000, 100))
    assert (session.state(large), session.state(small)) == ("budget", "budget")
    session.settle(first, 1000)
    assert (session.state(large), session.state(small)) == ("Hold", "budget")


def test_the_order_holds_when_the_first_in_line_turns_to_another_limit():
    session = Session(tokens=12_000, usd=quote(0, 4000).nanos)
    runs = helpers(session, 4)
    long = session.call(runs[0], 8000, 100)
    wordy = session.call(runs[1], 100, 2000)
    waiting = [session.call(runs[2], 100, 3000), session.call(runs[3], 100, 100)]
    session.settle(long, 0)
    assert [session.state(call) for call in waiting] == ["budget", "budget"]
    session.settle(wordy, 0)
    assert [session.state(call) for call in waiting] == ["Hold", "Hold"]


def test_a_queue_holds_up_only_those_who_use_its_account():
    session = Session(tokens=100_000)
    tight = helpers(session, 2, usd=quote(1500, 1000).nanos)
    _, waiting = (session.call(helper) for helper in tight)
    assert session.state(waiting) == "budget"
    assert session.state(session.call(*helpers(session, 1))) == "Hold"


def test_a_call_inside_a_grant_never_waits_where_the_grant_is_earmarked():
    session = Session(tokens=20_000)
    root = session.root()
    granted = session.helper(root, 20_000)
    earlier = [session.spawn(root, 10_000), session.call(session.helper(root))]
    assert [session.state(request) for request in earlier] == ["budget", "budget"]
    assert session.state(session.call(granted)) == "Hold"


def test_when_nothing_can_come_back_the_output_cap_shrinks_to_256():
    session = Session(tokens=1256)
    first, second = helpers(session, 2)
    assert session.state(session.call(first, 1001)) == "pause"
    assert session.call(second, 1000).outcome.output_tokens == 256


def test_trees_take_turns_at_the_slots():
    session = Session(slots=1)
    running = session.call(session.root())
    trees = {"a": helpers(session, 4), "b": helpers(session, 2)}
    waiting = {session.call(run): name for name, runs in trees.items() for run in runs}
    order = ""
    while waiting:
        session.settle(running)
        (running,) = (call for call in waiting if isinstance(call.outcome, Hold))
        order += waiting.pop(running)
    assert order == "ababaa"


def test_lowering_a_limit_aborts_nothing():
    session = Session(tokens=100_000, slots=1)
    admitted, waiting = (session.call(helper) for helper in helpers(session, 2))
    session.set(session.tokens, 0)
    assert (session.tokens.held, session.rules.in_flight) == (2000, 1)
    session.settle(admitted)
    assert (session.tokens.spent, session.state(waiting)) == (2000, "pause")


def test_a_lowered_limit_stops_a_call_inside_a_grant():
    session = Session(tokens=100_000)
    granted = session.helper(session.root(), 50_000)
    session.set(session.tokens, 1000)
    assert session.state(session.call(granted)) == "pause"
