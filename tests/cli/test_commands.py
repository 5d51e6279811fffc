"""The installed command, with no terminal."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import trio

from tests.support.provider import call, delegate, fan_out, say, use
from tests.support.world import DEADLINE_S, OUTLAY, heed_signals

HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\u202ed[bold red]e[/]"


async def as_json(world, *arguments):
    done = await world.outlay(*arguments, "--json")
    return done.returncode, json.loads(done.stdout)


async def test_the_daemon_starts_by_itself_and_a_pause_outlives_kill_9(cold):
    cold.provider.script = fan_out(4, 8)
    code, status = await as_json(cold, "run", "go", "--budget", "50k", "--on-exhausted", "pause")
    assert (code, status["state"], status["pause"]["exhausted"]) == (3, "paused", ["tokens"])
    os.kill((await as_json(cold, "daemon", "status"))[1]["pid"], signal.SIGKILL)

    assert (await cold.outlay("resume", "last", "--more", "200k")).returncode == 0
    done = await cold.outlay("wait", "last")
    assert (done.returncode, done.stdout) == (0, "the answer, from 4 results\n")
    assert len(cold.provider.turns) == 2 + 4 * 9
    again = await cold.outlay("resume", "last", "--more", "200k")
    assert (again.returncode, "already answered: continue" in again.stderr) == (1, True)


async def test_each_policy_has_its_own_exit_code_the_spend_and_the_partial_work(world):
    def script(turn):
        if turn.task == "2":
            return use(call("read_file", path=f"f{turn.step % 40}.txt"), text="a finding")
        return say(turn.results[0]) if turn.step else delegate(str(int(turn.task) + 1))

    world.provider.script = script
    for policy, code in ((["--on-exhausted=pause"], 3), ([], 4), (["--on-exhausted=fail"], 5)):
        done = await world.outlay("run", "0", "--budget", "60k", *policy)
        assert (done.returncode, "a finding" in done.stdout) == (code, True)
        assert "k/60k tokens" in done.stderr
    assert "outlay resume s_1 --finish" in (await world.outlay("status", "s_1")).stdout
    assert (await as_json(world, "resume", "s_1", "--stop"))[1]["state"] == "stopped"
    assert (await world.outlay("wait", "s_1")).returncode == 6


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 6), (signal.SIGTERM, 6), (signal.SIGKILL, -9)]
)
async def test_ending_a_run_client_that_has_no_terminal_stops_its_tree(world, number, code):
    world.provider.script = lambda turn: trio.sleep_forever()
    process = await trio.lowlevel.open_process(
        [OUTLAY, "run", "go"],
        cwd=world.work,
        env=world.environment,
        stdin=subprocess.DEVNULL,
        preexec_fn=heed_signals,
    )
    await world.provider.until(lambda: world.provider.turns)
    process.send_signal(number)
    with trio.fail_after(DEADLINE_S):
        assert await process.wait() == code
    assert (await as_json(world, "wait"))[1]["state"] == "stopped"


async def test_a_detached_run_goes_on_and_takes_a_message_and_an_approval(world):
    write = call("write_file", path="new", content="x")
    world.provider.script = lambda turn: use(write) if turn.task == "go" else say(turn.task)
    assert (await world.outlay("run", "go", "--detach", "--access", "ask")).stdout == "s_1\n"
    waited = await world.outlay("wait")
    assert (waited.returncode, "outlay approve a_1" in waited.stderr) == (3, True)
    assert "Create new" in (await world.outlay("inbox")).stdout
    await world.outlay("message", "last", "hello")
    await world.outlay("approve")
    assert (await world.outlay("wait")).stdout.startswith("A message from the user")
    kinds = [
        json.loads(one)["event"]["type"]
        for one in (await world.outlay("attach")).stdout.splitlines()
    ]
    assert (kinds[0], kinds[-1]) == ("tree_started", "tree_ended")


async def test_budgets_are_set_and_shown_with_their_source(world):
    await world.outlay("budget", "--global", "3usd", "--helpers", "200k-600k")
    await world.outlay("run", "-", "--budget", "400k", stdin=b"\xef\xbb\xbfgo\r\n")
    shown = (await world.outlay("budget", "last", "1.5M", "--floor", "off")).stdout
    rows = [row.split() for row in shown.splitlines()]
    assert (rows[1][-2:], rows[2][-2:]) == (["1.5m", "you"], ["$3.00", "config"])
    assert "floor" not in shown and "ceiling" in shown
    limits = (await as_json(world, "budget", "last", "off"))[1]["session"]["limits"]
    assert limits == {"tokens": None, "usd": None}


async def test_sessions_are_forked_handed_off_exported_listed_and_deleted(world):
    await world.outlay("run", "first prompt")
    assert (await world.outlay("fork")).stdout == "s_2\n"
    assert (await world.outlay("handoff", "s_2")).stdout == "s_3\n"
    await world.outlay("run", "second prompt", "--session", "last")
    assert "## User\n\nsecond prompt" in (await world.outlay("export", "s_3")).stdout
    assert f"{world.provider.tokens:,}" in (await world.outlay("receipt")).stdout
    await world.outlay("delete", "s_2")
    listed = (await world.outlay("sessions")).stdout.splitlines()
    assert [row.split()[0] for row in listed] == ["s_3", "s_1"]


async def test_a_script_is_run_and_scheduled_from_a_file(world):
    (world.work / "s.py").write_bytes(
        b"\xef\xbb\xbfa = await rlm('x')\r\nprint('hi')\r\nctx.input + a"
    )
    done = await world.outlay("run", "--script", "s.py", "it is ")
    assert (done.stdout, done.stderr[:3]) == ("it is done\n", "hi\n")
    added = await world.outlay("schedule", "add", "0 3,4 * * *", "--script=s.py", "--budget=1usd")
    assert "Most per day     $2.00" in added.stdout
    assert "c_1" in (await world.outlay("schedule", "list")).stdout
    session = (await world.outlay("schedule", "run", "c_1")).stdout.strip()
    assert (await world.outlay("wait", session)).stdout == "done\n"
    await world.outlay("schedule", "remove", "c_1")
    assert (await as_json(world, "schedule", "list"))[1] == {"schedules": []}


async def test_text_from_a_model_stays_text(world):
    world.provider.script = lambda turn: (
        delegate(HOSTILE) if (turn.task, turn.step) == ("go" + HOSTILE, 0) else say(HOSTILE)
    )
    for command in (["run", "go" + HOSTILE], ["status"], ["export"], ["receipt"], ["sessions"]):
        done = await world.outlay(*command)
        assert "\\x1b]0;title" in done.stdout
        assert not set("\x1b\x07\x9b\u202e") & set(done.stdout + done.stderr)
    done = await world.outlay("status", "--json")
    assert (json.loads(done.stdout)["answer"], "\x9b" in done.stdout) == (HOSTILE, False)


async def test_bad_input_gets_one_clear_line(world):
    for arguments, code, told in [
        (["run", "go", "--budget", "5"], 2, "5usd for dollars, or 5k"),
        (["run", "go", "--budget", ""], 2, "cannot read ''"),
        (["run", "go", "--time", "30"], 2, "90s"),
        (["run", "go", "--preset", "fast"], 2, "choose from quick"),
        (["run", "go", "--model", "gpt"], 1, "provider/model"),
        (["run", "--script", "none.py"], 2, "cannot read none.py"),
        (["run"], 2, "give a PROMPT"),
        (["status", "s_404"], 1, "no session 's_404'"),
        (["status"], 1, "no session in this directory"),
        (["budget", "400k"], 2, "outlay budget last 400k"),
        (["approve", ""], 2, "length >= 1"),
        (["resume", "last"], 2, "--more"),
        (["stauts"], 2, "did you mean `status`?"),
        (["schedule"], 2, "schedule add"),
    ]:
        done = await world.outlay(*arguments)
        assert (done.returncode, done.stderr.count("\n"), done.stdout) == (code, 1, ""), arguments
        assert told in done.stderr
    assert world.provider.turns == []


async def in_shell(world, command):
    return await trio.run_process(
        ["sh", "-c", command],
        cwd=world.work,
        env=world.environment,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )


async def test_odd_streams_and_homes_get_at_most_one_line(world):
    await world.run()
    for command, code, told in [
        ("outlay status >&-", 0, b""),
        ("outlay wait <&- 2>&-", 0, b""),
        ("outlay run - <&-", 2, b"standard input is empty"),
        ("echo 1 | outlay run - --script -", 2, b"standard input is empty"),
        ("outlay export >/dev/full", 1, b"No space left"),
        ("outlay export --json >/dev/full", 1, b"No space left"),
        ("OUTLAY_HOME='~no-such-user' outlay status", 1, b"set OUTLAY_HOME"),
        ("mkdir a; cd a; rmdir ../a; OUTLAY_HOME=b outlay status", 1, b"set OUTLAY_HOME"),
    ]:
        done = await in_shell(world, command)
        assert (done.returncode, done.stderr.count(b"\n")) == (code, bool(told)), command
        assert told in done.stderr


async def test_json_is_whole_in_any_locale_and_when_it_quotes_bytes_that_are_not_text(world):
    await world.run("café")
    listed = await world.outlay("sessions", "--json", PYTHONIOENCODING="ascii")
    assert json.loads(listed.stdout)["sessions"][0]["title"] == "café"
    odd = os.fsdecode(b"caf\xe9.py")
    code, refusal = await as_json(world, "run", "--script", odd)
    assert (code, odd in refusal["error"]) == (2, True)


async def test_no_key_and_a_config_typo_say_what_to_do(world):
    world.home.config.write_text("")
    code, error = await as_json(world, "run", "go")
    assert (code, error["error_code"], "outlay demo" in error["error"]) == (1, "no_key", True)
    world.home.config.write_text("modle = 'x'")
    told = (await world.outlay("run", "go")).stderr
    assert told == f"outlay: {world.home.config}: unknown key `modle`; did you mean `model`?\n"


async def test_an_agents_command_may_look_but_not_change(world):
    await world.run(tokens="50k")
    for arguments in (["budget", "last", "off"], ["run", "go"], ["daemon", "stop"]):
        done = await world.outlay(*arguments, OUTLAY_RUN="r_1")
        assert (done.returncode, "an agent's command" in done.stderr) == (1, True)
    assert "50k" in (await world.outlay("budget", OUTLAY_RUN="r_1")).stdout


async def test_many_clients_start_one_daemon_which_restarts_and_stops(cold):
    async def start():
        pids.add((await as_json(cold, "daemon", "start"))[1]["pid"])

    for action in ("status", "stop"):
        assert (await as_json(cold, "daemon", action))[1]["pid"] is None
    pids = set()
    async with trio.open_nursery() as clients:
        for _ in range(4):
            clients.start_soon(start)
    assert len(pids) == 1
    assert (await as_json(cold, "daemon", "restart"))[1]["pid"] not in {None, *pids}
    assert (await as_json(cold, "daemon", "stop"))[1]["running"] is False
    assert json.loads(cold.home.log.read_text().splitlines()[-1])["event"] in ("stopped", "started")


async def test_a_kill_of_the_daemon_takes_its_commands_with_it(cold):
    command = "(trap '' TERM; exec sleep 300) & echo $! > pid; wait"
    cold.provider.script = lambda turn: use(call("shell", command=command))
    await cold.outlay("run", "go", "--detach", "--access", "full")
    with trio.fail_after(30):
        while not ((cold.work / "pid").exists() and (pid := (cold.work / "pid").read_text())):
            await trio.sleep(0.01)
        os.kill((await as_json(cold, "daemon", "status"))[1]["pid"], signal.SIGKILL)
        while os.path.exists(f"/proc/{int(pid)}"):
            await trio.sleep(0.02)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
async def test_install_writes_a_unit_that_systemd_accepts(cold):
    odd = str(cold.root / 'a 100% "$odd" home')
    path = json.loads((await cold.outlay("daemon", "install", "--json", OUTLAY_HOME=odd)).stdout)
    assert path["path"] == f"{cold.root}/user/.config/systemd/user/outlay.service"
    checked = subprocess.run(
        ["systemd-analyze", "verify", path["path"]], capture_output=True, text=True, check=False
    )
    assert (checked.returncode, "outlay.service" in checked.stderr) == (0, False), checked.stderr


async def test_the_demo_runs_out_goes_on_and_its_bill_is_the_ledgers(cold):
    (cold.work / "notes.md").write_text("TODO: one\nTODO: two\n")
    done = await cold.outlay("demo", "--json", ANTHROPIC_API_KEY="sk-not-to-be-used")
    report = json.loads(done.stdout)
    account = report["status"]["budget"]["session"]
    assert (done.returncode, "Simulated" in done.stderr, "Paused" in done.stderr) == (0, True, True)
    assert "Lines with TODO or FIXME: 2. notes.md" in report["status"]["answer"]
    assert (
        report["provider_bill"]["tokens"]
        == account["used"]["tokens"]
        <= account["limits"]["tokens"]
    )
    assert not cold.home.database.exists()


async def test_a_schedule_names_its_zone_and_each_time_names_the_readers(world):
    added = (await world.outlay("schedule", "add", "0 0 * * *", "go", TZ="Asia/Tokyo")).stdout
    assert "0 0 * * * (Asia/Tokyo)" in added and "00:00 JST" in added
    await world.outlay("schedule", "add", "0 5 * * *", "go")
    listed = (await world.outlay("schedule", "list", TZ="UTC")).stdout
    for shown in ("0 0 * * * (Asia/Tokyo)", "15:00 UTC", "0 5 * * * (machine's zone)"):
        assert shown in listed


async def test_a_pipe_gets_all_that_was_found_and_a_person_a_piece_and_then_the_card(world):
    world.provider.script = fan_out(3, 39)
    done = await world.outlay("run", "go", "--budget=50k", "--on-exhausted=pause")
    partial = (await as_json(world, "status"))[1]["partial"]
    waited, shown = await world.outlay("wait"), (await world.outlay("status")).stdout
    assert partial in done.stdout and partial in waited.stdout
    assert 0 < shown.count("has some text") < 10 < partial.count("has some text")
    assert "`outlay status s_1 --json`" in shown
    for told in (done.stderr, waited.stderr, shown):
        assert "outlay resume s_1 --stop" in told.rstrip().splitlines()[-1]


async def test_an_agents_command_starts_no_daemon_of_its_own(cold):
    done = await cold.outlay("sessions", OUTLAY_RUN="r_1")
    assert (done.returncode, "cannot reach the daemon" in done.stderr) == (1, True)
    assert not cold.home.database.exists()
