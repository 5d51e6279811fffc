"""The plugin in headless Neovim, against a real daemon and a simulated provider."""

import json
import shutil
from pathlib import Path

import pytest
import trio

from tests.support.provider import call, fan_out, say, use
from tests.support.world import DEADLINE_S

NVIM = shutil.which("nvim")
HERE = Path(__file__).parent
ANSWER = "the answer, from 2 results"

pytestmark = pytest.mark.skipif(NVIM is None, reason="nvim is not installed")


async def nvim(world, script, **variables):
    """What the Lua script returns."""
    (path := world.root / "script.lua").write_text(script)
    done = await trio.run_process(
        [
            *(NVIM, "--headless", "--clean", "-n"),
            *("--cmd", f"lua vim.opt.runtimepath:append([[{HERE.parents[1] / 'client/nvim'}]])"),
            *("-c", f"lua dofile([[{HERE / 'prelude.lua'}]]); main([[{path}]])", "-c", "cquit"),
        ],
        cwd=world.work,
        env=world.environment | {"DEADLINE_S": str(DEADLINE_S)} | variables,
        capture_stdout=True,
    )
    outcome = json.loads(done.stdout)
    assert outcome["ran"], outcome["result"]
    assert outcome["errors"] == ""
    return outcome["result"]


async def test_prompts_share_a_session_and_a_models_text_stays_text(world):
    hostile = "%{execute('quit')} é \x1b[2J\x00\x9b\u202e\nvim: set tabstop=3 :"
    world.provider.script = lambda turn: say(hostile if turn.task == "two" else "first")
    shown, meter, drawn, tabstop = await nvim(
        world,
        """
        vim.o.modeline = true
        vim.cmd("Outlay one")
        vim.cmd("Outlay two")
        await(function() return shown():find("tabstop") end)
        state("done")
        local tabstop = vim.api.nvim_buf_call(buffer(), function()
          vim.cmd("doautocmd BufRead")
          return vim.bo.tabstop
        end)
        local drawn = vim.api.nvim_eval_statusline(outlay.meter(), {}).str
        return { shown(), outlay.meter(), drawn, tabstop }
        """,
        NOT_TEXT="\udcff",
    )
    assert shown == "> one\n\nfirst\n\n> two\n\n%{execute('quit')} é �[2J���\nvim: set tabstop=3 :"
    assert meter == drawn and "/10m · $0.0" in meter and meter.endswith("/$5.00")
    assert tabstop == 8


async def test_only_a_choice_answers_a_card_and_only_while_it_is_open(world):
    world.provider.script = fan_out(2, 8)
    limits, shown, notices = await nvim(
        world,
        """
        outlay.setup({ session = { tokens = "25k" } })
        vim.cmd("Outlay go")
        picker(1).pick(nil)
        vim.cmd("OutlayAnswer")
        assert(picker(2).labels[1] == "Decide later")
        picker(2).pick("Decide later")
        vim.cmd("OutlayAnswer")
        vim.ui.input = function(_, confirm) confirm(nil) end
        picker(3).pick("Continue with another")
        vim.cmd("OutlayAnswer")
        local first = state("paused")

        cli("resume", "last", "--more", "10k")
        await(function() return outlay.status().last_pause ~= first.pause.id end)
        picker(4).pick("Stop")

        vim.ui.input = function(_, confirm) confirm("1m") end
        picker(5).pick("Continue with another")
        local last = state("done")
        local limits = { first.budget.session.limits.tokens, last.budget.session.limits.tokens }
        return { limits, shown(), notices }
        """,
    )
    assert limits == [25_000, 1_035_000]
    assert shown.count("Paused: Session budget") == 2 and shown.endswith(ANSWER)
    assert notices == ["Outlay: that question has closed, so your answer was not sent"]


async def test_an_approval_shows_its_diff_and_waits_for_allow(world):
    write = call("write_file", path="new.txt", content="hello\n")
    world.provider.script = lambda turn: say("written") if turn.step else use(write)
    prompt, shown = await nvim(
        world,
        """
        vim.cmd("Outlay go")
        picker(1).pick(nil)
        state("asking")
        vim.cmd("OutlayNew")
        vim.cmd("OutlayOpen")
        assert(vim.fn.filereadable("new.txt") == 0)
        picker(2).pick("Allow")
        state("done")
        return { pickers[2].prompt, shown() }
        """,
    )
    assert prompt == "Outlay asks: Create new.txt"
    assert shown.count("+hello") == 1 and shown.endswith("written")
    assert (world.work / "new.txt").read_text() == "hello\n"


async def test_it_starts_the_daemon_and_comes_back_after_a_kill_a_restart_and_a_stop(cold):
    work = fan_out(2, 8)
    cold.provider.script = lambda turn: trio.sleep_forever() if turn.task == "hang" else work(turn)
    shown, pickers = await nvim(
        cold,
        """
        outlay.setup({ session = { tokens = "25k" } })
        vim.cmd("Outlay go")
        state("paused")
        local daemon = vim.json.decode(vim.fn.system({ "outlay", "daemon", "status", "--json" }))
        vim.loop.kill(daemon.pid, "sigkill")
        state("offline")
        state("paused")
        picker(1).pick("Finish")
        state("done")
        cli("daemon", "restart")
        cli("budget", "last", "1m")
        await(function() return outlay.meter():find("/1m") end)
        local conversation = shown()

        cli("daemon", "stop")
        state("offline")
        vim.cmd("Outlay hang")
        state("running")
        vim.cmd("OutlayStop")
        state("stopped")
        return { conversation, #pickers }
        """,
    )
    assert (shown.count("> go"), shown.count("Paused:"), pickers) == (1, 1, 1)
    assert shown.endswith(ANSWER)


async def test_refusals_are_shown_and_leave_it_usable(world):
    notices = await nvim(
        world,
        """
        outlay.setup({ executable = "no-such-outlay" })
        vim.cmd("Outlay go")
        outlay.setup({ executable = "outlay", session = { tokens = "lots" } })
        vim.cmd("Outlay go")
        await(function() return notices[2] end)
        outlay.setup({ session = {} })
        outlay.run("not UTF-8: \\255")
        await(function() return notices[3] end)
        vim.cmd("OutlayOpen s_999")
        await(function() return notices[4] end)
        vim.cmd("Outlay go")
        state("done")
        return notices
        """,
    )
    assert len(notices) == 4
    assert "cannot run no-such-outlay" in notices[0] and "lots" in notices[1]
    assert world.provider.tasks() == ["go"]


async def test_a_prompt_typed_behind_one_that_is_refused_is_still_sent(world):
    notices = await nvim(
        world,
        """
        outlay.run(" ")
        vim.cmd("Outlay go")
        state("done")
        return notices
        """,
    )
    assert (len(notices), world.provider.tasks()) == (1, ["go"])


async def test_each_question_is_shown_above_its_picker_and_a_long_one_can_be_read(world):
    writes = [
        call("write_file", path="short", content="wide " * 40 + "\nshort's end\n"),
        call("write_file", path="long", content="line\n" * 60 + "long's end\n"),
    ]
    world.provider.script = lambda turn: say("written") if turn.step else use(*writes)
    short, long, prompts, read, windows = await nvim(
        world,
        """
        vim.cmd("Outlay go")
        picker(1)
        local short = floating()
        picker(1).pick("Allow")
        picker(2)
        local long = floating()
        picker(2).pick("Read all")
        local read = vim.fn.getline(1, "$")
        assert(not floating() and vim.fn.filereadable("long") == 0)
        vim.cmd("OutlayAnswer")
        picker(3).pick("Allow")
        state("done")
        local prompts = { pickers[1].prompt, pickers[2].prompt }
        return { short, long, prompts, read, #vim.api.nvim_list_wins() }
        """,
    )
    assert short["lines"].startswith("Create short") and short["lines"].endswith("+short's end")
    assert long["lines"].startswith("Create long") and long["below"] >= 7
    assert ["only its start" in prompt for prompt in prompts] == [False, True]
    assert (read[-1], windows) == ("+long's end", 2)


async def test_a_pause_is_shown_to_its_last_line_until_it_closes(world):
    world.provider.script = fan_out(2, 8)
    lines = await nvim(
        world,
        """
        outlay.setup({ session = { tokens = "25k" } })
        vim.cmd("Outlay go")
        picker(1)
        local lines = floating().lines
        cli("resume", "last", "--stop")
        state("stopped")
        assert(not floating())
        return lines
        """,
    )
    assert lines.startswith("Paused: ") and "Going on should cost" in lines


async def test_buffers_follow_the_agents_edits_and_commands_unless_they_are_modified(world):
    steps = [
        use(call("write_file", path="new", content="first\n")),
        use(call("shell", command="echo changed | tee f1.txt > f2.txt")),
        use(call("edit_file", path="new", old="first", new="second try")),
    ]
    world.provider.script = lambda turn: say("over") if turn.step else steps[int(turn.task)]
    kept = await nvim(
        world,
        """
        local function first(name) return vim.fn.getbufline(name, 1)[1] end
        outlay.setup({ access = "full" })
        vim.cmd("Outlay 0")
        state("done")
        vim.cmd("edit f1.txt | split f2.txt | call setline(1, 'mine') | split new")
        vim.cmd("Outlay 1")
        await(function() return first("f1.txt") == "changed" end)
        vim.cmd("Outlay 2")
        await(function() return first("new") == "second try" end)
        return first("f2.txt")
        """,
    )
    assert kept == "mine"


async def test_the_end_of_a_commands_output_is_shown_and_so_is_a_dropped_prompt(world):
    shell = call("shell", command="seq 20; printf '\\342\\200\\256%0300d\\n' 0; exit 3")
    world.provider.script = lambda turn: trio.sleep_forever() if turn.step else use(shell)
    shown = await nvim(
        world,
        """
        outlay.setup({ access = "full" })
        vim.cmd("Outlay go")
        await(function() return shown():find("Exit status") end)
        vim.cmd("Outlay queued")
        vim.cmd("OutlayStop")
        await(function() return shown():find("%[stopped") and shown():find("dropped") end)
        return shown()
        """,
    )
    end = ["17", "18", "19", "20", "�" + "0" * 199 + "…", "[Exit status 3]"]
    assert shown.splitlines()[3:10] == ["    … 16 earlier lines", *(f"    │ {one}" for one in end)]
    assert shown.count("[stopped]") == 1
