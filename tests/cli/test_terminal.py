"""`outlay run` on a pseudo-terminal."""

import fcntl
import os
import re
import struct
import termios
from contextlib import suppress

import pytest
import trio

from outlay_protocol import commands
from outlayd.server.handlers.prompts import PromptHandlers
from tests.support.provider import call, fan_out, say, use
from tests.support.world import DEADLINE_S, OUTLAY, heed_signals


class Terminal:
    def __init__(self, world):
        self._world, self.bytes = world, b""

    async def start(self, *arguments):
        ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        self.process = await trio.lowlevel.open_process(
            [OUTLAY, *arguments],
            cwd=self._world.work,
            env=self._world.environment | {"TERM": "xterm", "LANG": "C.UTF-8"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=lambda: (heed_signals(), fcntl.ioctl(0, termios.TIOCSCTTY, 0)),
        )
        os.close(theirs)
        self.stream = trio.lowlevel.FdStream(ours)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.bytes.decode(errors="replace"))

    async def shows(self, text):
        with trio.fail_after(DEADLINE_S):
            while text not in self.text:
                self.bytes += await self.stream.receive_some()

    async def press(self, key, until):
        """A card takes no key at first, so press again as a person would."""
        with trio.fail_after(DEADLINE_S):
            while until not in self.text:
                await self.stream.send_all(key)
                with trio.move_on_after(0.25):
                    await self.shows(until)

    async def exit_code(self):
        with trio.fail_after(DEADLINE_S):
            with suppress(trio.BrokenResourceError):
                async for data in self.stream:
                    self.bytes += data
            return await self.process.wait()


@pytest.fixture
async def terminal(world):
    terminal = Terminal(world)
    yield terminal
    terminal.process.kill()
    await terminal.stream.aclose()


@pytest.mark.parametrize(("key", "outcome", "code"), [(b"f", "finish", 4), (b"s", "stop", 6)])
async def test_the_card_takes_one_key(world, terminal, key, outcome, code):
    world.provider.script = fan_out(3, 39)
    await terminal.start("run", "go", "--budget", "50k")
    await terminal.shows("Continue with more: +50k tokens")
    await terminal.press(key, until=f"Pause answered: {outcome}")
    assert await terminal.exit_code() == code


async def test_the_card_takes_an_amount_and_no_pasted_text(world, terminal):
    world.provider.script = fan_out(3, 8)
    await terminal.start("run", "go", "--budget", "30k")
    await terminal.shows("Paused")
    await trio.sleep(0.5)
    await terminal.stream.send_all(b"cs and other words")
    await trio.sleep(0.1)
    await terminal.press(b"m", until="How much more?")
    await terminal.stream.send_all(b"\x7f" * 9 + b"2m\r")
    assert await terminal.exit_code() == 0
    assert "/2.03m tokens" in terminal.text
    assert "\nthe answer, from 3 results" in terminal.text.replace("\r", "\n")


async def test_an_approval_shows_the_diff_and_no_escape_takes_effect(world, terminal):
    write = call("write_file", path="new", content="\x1b]0;x\x07[red]plain[/red]\n")
    world.provider.script = lambda turn: say("\x1b]0;y\x07[b]end") if turn.step else use(write)
    await terminal.start("run", "go")
    await terminal.shows("+\\x1b]0;x\\x07[red]plain[/red]")
    await terminal.press(b"y", until="[b]end")
    assert await terminal.exit_code() == 0
    assert b"\x1b]" not in terminal.bytes
    assert (world.work / "new").exists()


async def test_a_card_that_another_client_answers_closes(world, terminal):
    await terminal.start("run", "go", "--budget", "0")
    await terminal.shows("Paused")
    await world.call(commands.ResumePause(pause="p_1", choice="continue"))
    assert await terminal.exit_code() == 0


async def test_it_can_be_left_after_a_card_closed_under_a_half_typed_amount(world, terminal):
    world.provider.script = lambda turn: trio.sleep_forever()
    await terminal.start("run", "go", "--budget", "0")
    await terminal.press(b"m", until="How much more?")
    terminal.bytes = b""
    await world.call(commands.ResumePause(pause="p_1", choice="continue"))
    await terminal.shows("thinking")
    await terminal.press(b"d", until="Left it running")
    assert await terminal.exit_code() == 0


@pytest.mark.parametrize(("stopped", "code"), [("r_1", 0), ("r_2", 6)])
async def test_a_queued_prompt_waits_without_asking_and_ends_as_its_own_tree_does(
    world, terminal, monkeypatch, stopped, code
):
    asked, get_status = [], PromptHandlers.get_status

    def counted(handlers, command, client):
        asked.append(command)
        return get_status(handlers, command, client)

    monkeypatch.setattr(PromptHandlers, "get_status", counted)
    world.provider.script = lambda turn: trio.sleep_forever() if turn.task == "go" else say("mine")
    await world.begin()
    await terminal.start("run", "second", "--session", "s_1")
    await terminal.shows("to leave it running")
    assert asked == []
    await world.call(commands.Stop(session="s_1", run=stopped))
    assert (await terminal.exit_code(), "mine" in terminal.text) == (code, code == 0)


@pytest.mark.parametrize(("how", "state"), [("close", "running"), ("interrupt", "stopped")])
async def test_closing_the_terminal_leaves_it_running_and_ctrl_c_stops_it(
    world, terminal, how, state
):
    world.provider.script = lambda turn: trio.sleep_forever()
    await terminal.start("run", "go")
    await terminal.shows("thinking")
    if how == "close":
        await terminal.stream.aclose()
        with trio.fail_after(DEADLINE_S):
            await terminal.process.wait()
    else:
        await terminal.stream.send_all(b"\x03")
        assert await terminal.exit_code() == 6
    assert (await world.call(commands.GetStatus(session="s_1"))).state == state


async def test_only_a_piece_of_what_was_found_is_shown_by_wait(world, terminal):
    world.provider.script = fan_out(3, 39)
    await world.run(tokens="50k")
    await terminal.start("wait")
    assert await terminal.exit_code() == 3
    assert 0 < terminal.text.count("has some text") < 10
    assert terminal.text.rstrip().endswith("Stop")


async def test_only_a_piece_of_what_was_found_is_shown_after_a_stop(world, terminal):
    world.provider.script = fan_out(3, 39)
    await terminal.start("run", "go", "--budget", "50k")
    await terminal.press(b"s", until="Pause answered")
    assert await terminal.exit_code() == 6
    assert 0 < terminal.text.count("has some text") < 10
    assert "`outlay export s_1`" in terminal.text
