"""What is kept for the answer."""

import msgspec

from outlayd.budget.accounts import TreeAccount
from outlayd.budget.members import RunBudget, TreeBudget
from tests.budget.jobs import quote
from tests.budget.support import Session

CLOSING = 1000 + 400 + 2048  # the conversation, the note that asks for an answer, and its cap


def root_with_reserve(session, policy="pause"):
    root = session.root(policy)
    session.keep_reserve(root, 1000)
    return root


def test_no_helper_can_spend_the_roots_reserve():
    session = Session(tokens=20_000)
    root = root_with_reserve(session, "finish")
    helper = session.helper(root)
    while session.state(call := session.call(helper)) == "Hold":
        session.settle(call)
    session.rules.end(helper)
    assert session.state(session.call(root, 3000)) == "MakeClosingCall"
    assert session.call(root, 2400, 2048, closing=True).outcome.output_tokens == 2048


def test_the_roots_reserve_cannot_be_granted():
    session = Session(tokens=20_000)
    helper = session.helper(root_with_reserve(session), (5000, 20_000))
    assert helper.grant.tokens.value == 20_000 - CLOSING


def test_the_reserve_is_kept_in_dollars_too():
    session = Session(usd=quote(1400, 2048).nanos)
    assert session.state(session.call(session.helper(root_with_reserve(session)))) == "pause"


def test_the_roots_own_turn_must_leave_its_closing_call_paid_for():
    session = Session(tokens=1000 + 500 + CLOSING)
    assert session.call(session.root()).outcome.output_tokens == 500


def test_an_opening_call_leaves_only_the_closing_output_paid_for():
    session = Session(tokens=500 + CLOSING)
    assert session.call(session.root(), opening=True).outcome.output_tokens == 500


def test_the_reserve_keeps_1000_tokens_for_each_helper_up_to_a_tenth_of_the_limit():
    session = Session(tokens=35_000)
    root, kept = root_with_reserve(session), []
    for _ in range(5):
        session.helper(root)
        kept.append(session.tokens.reserved - CLOSING)
    assert kept == [1000, 2000, 3000, 3500, 3500]


def test_the_reserve_grows_only_into_what_is_free():
    session = Session(tokens=20_000)
    granted = session.helper(root_with_reserve(session), 20_000 - CLOSING - 300)
    assert (session.tokens.reserved, session.tokens.free) == (CLOSING + 300, 0)
    session.rules.end(granted)
    assert session.tokens.reserved == CLOSING + 1000


def test_after_a_restart_the_reserve_is_back_before_its_root_takes_a_step():
    before, after = Session(tokens=20_000), Session(tokens=20_000)
    root = before.root()
    before.settle(before.call(root))
    stored = msgspec.json.decode(msgspec.json.encode(root.tree.account), type=TreeAccount)
    RunBudget(TreeBudget(stored, after.account, after.pool), None, None)
    assert after.tokens.reserved == CLOSING


def test_a_closing_call_goes_ahead_of_those_that_wait():
    session = Session(tokens=20_000)
    root, other = root_with_reserve(session), session.root()
    calls = [session.call(session.helper(other), 10_000) for _ in range(2)]
    assert session.state(calls[1]) == "budget"
    assert session.state(session.call(root, 1400, 2048, closing=True)) == "Hold"


def test_time_stops_new_steps_but_spares_closing_calls():
    session = Session()
    root = session.root("finish", time=60_000)
    root.tree.count_work(+1, session.now_ms)
    session.now_ms = 59_999
    last = session.call(root)
    session.now_ms = 90_000
    session.settle(last)
    assert session.state(session.call(root)) == "MakeClosingCall"
    assert session.state(session.call(root, closing=True)) == "Hold"
