"""Follow-ups, messages, forks, handoffs, receipts, and where limits come from."""

import contextlib
import gc
import os
from pathlib import Path

import pytest
import trio

from outlay import AlreadyAnswered, BadRequest, NotFound, Refused
from outlay_protocol import commands, events
from outlay_protocol.amounts import usd_nanos
from outlayd.providers.messages import Usage
from outlayd.sessions import lifetime
from outlayd.sessions.session import Session
from outlayd.store.writer import Writer
from tests.support.provider import call, delegate, fan_out, say, use


def costing(tokens):
    return lambda turn: say(f"re {turn.task}", usage=Usage(uncached_input=tokens - 5, output=5))


def prompts(turn):
    return [message.text.partition("\n")[0] for message in turn.request.messages[::2]]


async def test_a_follow_up_extends_the_conversation_and_queues_behind_a_live_tree(world):
    released = trio.Event()

    async def script(turn):
        await released.wait()
        return say(f"re {turn.task}")

    world.provider.script = script
    first = await world.begin("one")
    second = await world.begin("two", session=first.session)
    dropped = await world.begin("three", session=first.session)
    await world.call(commands.Stop(session=first.session, run=dropped.run))
    assert (await world.wait(dropped)).state == "stopped"
    released.set()
    assert (await world.wait(second)).answer == "re two"
    assert (await world.wait(first)).answer == "re one"
    assert prompts(world.provider.turns[-1]) == ["one", "two"]


async def test_a_prompt_after_a_stop_in_mid_step_has_a_valid_history(world):
    async def script(turn):
        if turn.task == "help":
            await trio.sleep_forever()
        return delegate("help") if turn.task == "go" else say("fine")

    world.provider.script = script
    status = await world.begin()
    await world.provider.until(lambda: "help" in world.provider.tasks())
    await world.call(commands.Stop(session=status.session))
    assert (await world.wait(status)).budget.session.estimated.tokens > 0
    assert (await world.run("next", session=status.session)).answer == "fine"
    await world.audit(status)


@pytest.mark.parametrize("to_helper", [False, True])
async def test_a_message_reaches_a_run_at_its_next_step(world, to_helper):
    released = trio.Event()

    async def script(turn):
        if turn.task == "help":
            await released.wait()
        return delegate("help") if (turn.task, turn.step) == ("go", 0) else say("ok")

    world.provider.script = script
    status = await world.begin()
    await world.provider.until(lambda: "help" in world.provider.tasks())
    run = (await world.status(status)).runs[to_helper].id
    await world.call(commands.SendMessage(session=status.session, text="mind the gap", run=run))
    released.set()
    await world.wait(status)
    (heard,) = [one for one in world.provider.turns if b"mind the gap" in one.exchange.body]
    assert heard.request.messages[0].text.startswith("help" if to_helper else "go")


async def test_forks_share_one_total_also_after_a_restart(world):
    world.provider.script = costing(10_000)
    source = await world.run("one")
    world.provider.script = costing(1000)
    for _ in range(3):
        fork = await world.call(commands.Fork(session=source.session))
        await world.run("more", session=fork.session)
    await world.restart()
    for status in (source, fork):
        assert (await world.status(status)).budget.session.used.tokens == 13_000
    await world.audit(fork)


async def test_a_fork_goes_back_to_an_earlier_prompt(world):
    status = await world.run("one")
    await world.run("two", session=status.session)
    fork = await world.call(commands.Fork(session=status.session, at=1))
    await world.run("other", session=fork.session)
    assert prompts(world.provider.turns[-1]) == ["one", "other"]
    assert [one.prompt for one in await world.events(fork, events.TreeStarted)] == ["one", "other"]
    with pytest.raises(BadRequest, match="only 2 finished prompts"):
        await world.call(commands.Fork(session=status.session, at=3))


async def test_no_kill_fork_or_handoff_gives_back_what_was_spent(world):
    world.provider.script = lambda turn: say("dear", usage=Usage(uncached_input=2000, output=3600))
    status = await world.run(usd="1")
    for _ in range(9):
        await world.run(session=status.session)
    await world.restart()
    fork = await world.call(commands.Fork(session=status.session))
    assert fork.budget.session.used.usd == "0.6"

    world.provider.script = lambda turn: say("the summary")
    handed = await world.wait(await world.call(commands.Handoff(session=fork.session)))
    assert (handed.answer, handed.session != fork.session) == ("the summary", True)
    world.provider.script = fan_out(8, 39)
    last = await world.run("carry on", session=handed.session)
    assert last.state == "paused"
    assert "the summary" in world.provider.turns[11].request.messages[0].text
    assert b"dear" not in world.provider.turns[11].exchange.body
    bill = sum(3000 * usage.input + 15_000 * usage.output for usage in world.provider.bill)
    assert usd_nanos("0.9") < bill == usd_nanos(last.budget.session.used.usd) <= usd_nanos("1")
    assert (await world.receipt(last)).causes["handoff"].calls == 1


async def test_two_cards_on_one_account_never_double_a_raise(world):
    world.provider.script = fan_out(4, 39)
    first = await world.run(tokens="60k")
    fork = await world.call(commands.Fork(session=first.session))
    second = await world.run(session=fork.session)
    for status in (first, second):
        with contextlib.suppress(AlreadyAnswered):
            await world.call(commands.ResumePause(pause=status.pause.id, choice="continue"))
    assert (await world.wait(first)).budget.session.limits.tokens == 120_000


async def test_a_receipt_adds_up_by_run_and_by_cause(world):
    job = fan_out(3, 1)

    def script(turn):
        reply = job(turn)
        reply.usage = Usage(uncached_input=200, cache_read=800, output=50)
        return reply

    world.provider.script = script
    status = await world.run()
    receipt = await world.receipt(status)
    assert (receipt.total.calls, receipt.cache_hit_percent) == (8, 80)
    assert receipt.total.usd == status.budget.session.used.usd == "0.01272"
    assert [run.own.tokens for run in receipt.runs] == [2100] * 4
    assert receipt.runs[0].total == receipt.total == receipt.causes["turn"]


async def test_deleting_erases_what_was_said_and_keeps_the_shared_spend(world):
    world.provider.script = costing(1000)
    status = await world.run("tangerine", key="k")
    fork = await world.call(commands.Fork(session=status.session, at=0))
    await world.run("other", session=fork.session)
    await world.call(commands.DeleteSession(session=status.session))
    with pytest.raises(NotFound):
        await world.status(status)
    await world.audit(fork)
    await world.shut_down()
    assert not any(b"tangerine" in path.read_bytes() for path in world.home.state.glob("*.db*"))


async def test_a_working_session_cannot_be_deleted(world):
    status = await world.run(tokens=0)
    with pytest.raises(Refused, match="still working"):
        await world.call(commands.DeleteSession(session=status.session))


async def test_a_new_session_is_listed_only_once_it_has_a_prompt(world):
    status = await world.call(commands.CreateSession(directory=str(world.work), tokens="50k"))
    assert (await world.call(commands.ListSessions())).sessions == []
    assert (await world.run("hello", session=status.session)).budget.session.limits.tokens == 50_000
    assert [one.title for one in (await world.call(commands.ListSessions())).sessions] == ["hello"]


async def test_an_idle_session_holds_no_memory(world):
    world.provider.script = fan_out(2, 1)
    await world.run()
    await world.call(commands.GetDaemonStatus())
    gc.collect()
    store = world.daemon.store
    assert not [one for one in gc.get_objects() if isinstance(one, Session) and one._store is store]


@pytest.mark.parametrize(
    ("config", "exported", "flag", "limit", "source"),
    [
        ("", None, None, None, "default"),
        ("", "300k", None, 300_000, "environment"),
        ("budget = '200k'", "300k", None, 200_000, "config"),
        ("budget = '200k'", "100k", None, 100_000, "environment"),
        ("budget = '200k'", "off", None, 200_000, "config"),
        ("budget = '200k'", "100k", "900k", 900_000, "session"),
        ("budget = '200k'", None, "off", None, "session"),
    ],
)
async def test_limits_resolve_in_order(world, config, exported, flag, limit, source):
    world.configure(config)
    environment = world.environment | ({"OUTLAY_BUDGET": exported} if exported else {})
    account = (await world.run(tokens=flag, environment=environment)).budget.session
    assert (account.limits.tokens, account.source) == (limit, source)


@pytest.mark.parametrize("typed", ["", "-1", "nan", "inf", "1e99", "9" * 30, "none", "1,5m"])
async def test_an_unreadable_limit_is_never_no_limit(world, typed):
    with pytest.raises(BadRequest):
        await world.begin(tokens=typed)
    with pytest.raises(BadRequest, match="OUTLAY_BUDGET"):
        await world.begin(environment={"OUTLAY_BUDGET": typed})
    world.configure(f"budget = '{typed}'")
    with pytest.raises(Refused, match="`budget`"):
        await world.begin()
    assert world.provider.turns == []


async def test_global_limits_go_to_config_and_keep_the_rest_of_the_file(world):
    world.configure("# my own words")
    await world.call(commands.SetDefaultBudget(usd="2", helper_tokens="200k-600k"))
    assert "# my own words" in world.home.config.read_text()
    budget = (await world.run()).budget
    assert (budget.session.limits.usd, budget.session.source) == ("2", "config")
    assert (budget.helpers.limits.tokens, budget.helpers.limits.floor) == (600_000, 200_000)
    await world.call(commands.SetDefaultBudget(helper_tokens="off"))
    assert (await world.run()).budget.helpers.limits.tokens is None


async def test_the_projects_instructions_open_a_conversation_and_then_never_change(world):
    (world.work / "AGENTS.md").write_text("Use tabs.")
    world.provider.script = lambda turn: say("ok") if turn.step else use(call("budget"))
    status = await world.run()
    (world.work / "AGENTS.md").write_text("Use spaces.")
    await world.run(session=status.session)
    (system,) = {turn.request.system for turn in world.provider.turns}
    assert system.endswith("Use tabs.")


async def test_a_handoff_summarises_the_conversation_even_on_a_slow_disk(world, monkeypatch):
    async def slow(writer, statements):
        await trio.sleep(0.05)
        return await commit(writer, statements)

    status, commit = await world.run("the password is swordfish"), Writer._try
    monkeypatch.setattr(Writer, "_try", slow)
    await world.wait(await world.call(commands.Handoff(session=status.session)))
    assert b"swordfish" in world.provider.turns[-1].exchange.body


async def test_a_link_to_a_directory_whose_name_is_not_utf8_does_not_kill_the_daemon(world):
    real = Path(os.fsdecode(bytes(world.root) + b"/caf\xe9"))
    real.mkdir()
    (world.root / "link").symlink_to(real)
    with pytest.raises(Refused):
        await world.call(commands.CreateSession(directory=str(world.root / "link")))
    await trio.sleep(0.1)  # the commit
    assert (await world.run()).state == "done"


@pytest.mark.parametrize("choice", ["finish", "continue"])
async def test_a_message_sent_during_a_pause_is_in_the_next_request(world, choice):
    world.provider.script = lambda turn: (
        use(call("read_file", path=f"f{turn.step}.txt")) if turn.step < 20 else say("end")
    )
    status = await world.run(tokens=30_000)
    assert status.state == "paused"
    sent = len(world.provider.turns)
    await world.call(commands.SendMessage(session=status.session, text="answer in French"))
    await world.resume(status, choice)
    assert b"in French" in world.provider.turns[sent].exchange.body


async def test_a_prompt_that_sent_nothing_does_not_answer_with_the_last_prompts_results(world):
    status = await world.run(script="'an old result'")
    status = await world.run("new", session=status.session, tokens=0, on_exhausted="finish")
    assert "an old result" not in status.answer


async def test_a_queued_prompt_is_shown_and_an_empty_fork_is_the_latest_session(world):
    status = await world.run(tokens=0)
    queued = await world.run("later", session=status.session)
    assert [one.id for one in (await world.status(status)).queued] == [queued.run]
    fork = await world.call(commands.Fork(session=status.session))
    assert (await world.call(commands.ListSessions())).sessions[0].session == fork.session


async def test_global_limits_that_no_session_could_have_are_refused(world):
    with pytest.raises(BadRequest, match="above its ceiling"):
        await world.call(commands.SetDefaultBudget(floor="500k", ceiling="100k"))
    assert (await world.run()).state == "done"


async def test_a_prompt_that_is_stopped_in_the_queue_does_not_hide_the_one_that_ran(world):
    world.provider.script = lambda turn: trio.sleep_forever()
    ran = await world.begin()
    queued = await world.begin("later", session=ran.session)
    await world.provider.until(lambda: world.provider.turns)
    await world.call(commands.Stop(session=ran.session))
    assert [(await world.wait(one)).state for one in (queued, ran)] == ["stopped"] * 2
    await world.restart()
    assert (await world.status(ran)).run == ran.run


async def test_a_queued_prompt_that_has_started_is_the_current_one_after_a_crash(
    world, monkeypatch
):
    async def script(turn):
        await queued.wait()
        return say("done") if turn.task == "go" else await trio.sleep_forever()

    monkeypatch.setattr(lifetime, "CLIENT_GRACE_S", 0)
    world.provider.script, queued = script, trio.Event()
    first = await world.begin()
    second = await world.begin("later", session=first.session, stop_on_disconnect=True)
    queued.set()
    await world.provider.until(lambda: "later" in world.provider.tasks())
    await world.restart()
    await world.wait(second)
    assert (await world.status(first)).run == second.run


async def test_before_its_first_prompt_a_session_shows_the_limits_that_will_apply(world):
    world.configure('preset = "quick"', tables="[presets.quick]\nchildren = 2")
    empty = await world.call(commands.CreateSession(directory=str(world.work)))
    limits = (await world.run(session=empty.session)).budget.tree.limits
    assert (empty.budget.tree.limits, limits.children, limits.usd) == (limits, 2, "1")


async def test_clients_hear_the_end_of_a_commands_output_and_not_a_files_text(world):
    calls = call("shell", command="seq 5000; exit 3"), call("read_file", path="f0.txt")
    world.provider.script = lambda turn: say("done") if turn.step else use(*calls)
    ran, read = await world.events(await world.run(access="full"), events.ToolEnded)
    assert ran.output.endswith("\n4999\n5000\n[Exit status 3]")
    assert (ran.output[0], len(ran.output), read.output) == ("…", 4000, None)


async def test_limits_are_shown_under_the_name_of_the_preset_that_set_them(world):
    def shown(budget):
        return budget.preset, budget.tree.limits.children

    first = await world.run(preset="quick")
    assert shown(await world.set_budget(first, preset="deep")) == ("deep", 32)
    after = (await world.status(first)).budget
    assert (shown(after), after.tree.used) == (("deep", 32), first.budget.tree.used)
    await world.run("again", session=first.session)
    assert shown((await world.wait(first)).budget) == ("quick", 4)


async def test_a_fork_shows_the_limits_of_its_agents_preset(world):
    world.configure(tables='[agents.brief]\npreset = "quick"')
    status = await world.run(agent="brief")
    fork = await world.call(commands.Fork(session=status.session))
    assert fork.budget.tree.limits == status.budget.tree.limits


async def test_deleting_erases_what_a_providers_error_quoted(world):
    error = {"error": {"message": "flagged: 'my tangerine plan'"}}
    world.provider.script = lambda turn: turn.exchange.respond(400, error)
    status = await world.run("my tangerine plan")
    await world.call(commands.DeleteSession(session=status.session))
    await world.shut_down()
    assert b"tangerine" not in world.home.database.read_bytes()


async def test_a_restart_reads_only_the_questions_that_are_still_in_hand(world):
    def write_another_file(turn):
        return use(call("write_file", path=f"new{turn.step}", content="x"))

    world.provider.script = write_another_file
    status = await world.run(access="ask")
    for _ in range(3):
        await world.call(commands.AnswerApproval(approval=status.approvals[0].id, choice="allow"))
        status = await world.wait(status)
    await world.restart()
    tree = world.daemon.sessions.get(status.session).trees[0]
    assert [one.name for one in tree.questions.unheeded.values()] == [status.approvals[0].id]
