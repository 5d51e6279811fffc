"""Protocol lines, as the daemon and the client read them."""

import json
import pickle
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import trio

from outlay import core
from outlay_protocol import commands, events
from outlay_protocol.framing import (
    Error,
    EventLine,
    Hello,
    LineSplitter,
    Result,
    ShuttingDown,
    line,
)
from outlayd.drain import Drain
from outlayd.server import connection
from tests.fuzz.mutations import split

LINE_BYTES_MAX = 2500  # in place of the real limit, so that inputs reach it
HELLO = Hello(1, 1, "schema", "0", 1)
SAMPLES = Path(__file__).parents[1] / "protocol" / "samples"


class Socket:
    """For either end: it gives the chunks, and keeps what is sent."""

    def __init__(self, chunks):
        self._chunks, self.sent, self.socket = filter(None, chunks), b"", self

    async def send(self, data):
        self.sent += data
        return len(data)

    async def receive(self):
        return next(self._chunks, b"")

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


def command_seeds():
    lines = [
        one for path in sorted(SAMPLES.iterdir()) for one in path.read_bytes().splitlines(True)
    ]
    return [*lines, b"".join(lines[:7]), b" " * LINE_BYTES_MAX + b"\n" + lines[0]]


def check_commands(data):
    """Each line gets one answer with its id, however it arrives, and a long one is not kept."""
    chunks = split(data, Random(data))
    *whole, rest = data.split(b"\n")
    due = [one for one in whole if one.strip() or len(one) > LINE_BYTES_MAX]
    due += [rest] * (len(rest) > LINE_BYTES_MAX)
    with patch.object(connection, "COMMAND_BYTES_MAX", LINE_BYTES_MAX):
        together, *apart = trio.run(_answers_to_each, [chunks, *([one + b"\n"] for one in due)])
    assert sorted(together) == sorted(answer for (answer,) in apart)  # others may pass a `wait`
    for text, (answer,) in zip(due, apart, strict=True):
        answer = msgspec.json.decode(answer, type=Result | Error)
        if len(text) > LINE_BYTES_MAX:
            assert (answer.id, answer.code) == (None, "line_too_long")
        elif isinstance(answer, Result):
            assert answer.id == json.loads(text).get("id")
        else:
            assert answer.code in ("bad_request", "unknown_command")
            assert 0 < len(answer.message) < 1000
    splitter = LineSplitter(20)
    for chunk in chunks:
        list(splitter.feed(chunk))
        assert len(pickle.dumps(splitter)) < 200


async def _answers_to_each(connections):
    """All at one depth of the stack, as that decides what is nested too deeply."""
    return [await _answers(chunks) for chunks in connections]


async def _answers(chunks):
    async def answer(command, client):
        return Result(command.id, msgspec.Raw(b"{}"))

    socket = Socket(chunks)
    await connection.Connection(socket, SimpleNamespace(answer=answer), Drain()).serve(HELLO)
    _hello, *answers, rest = socket.sent.split(b"\n")
    assert not rest
    return answers


def answer_seeds():
    said = [events.Noted("é"), {"type": "of_a_later_revision"}]
    said += [{"type": commands.tag_of(kind)} for kind in events.event_types()]
    lines = [HELLO, Result(1, {}), Error(None, "not_found", "no"), ShuttingDown(True), said[1]]
    lines += [EventLine("s_1", 1, event) for event in said]
    return [*map(line, lines), b"".join(map(line, lines[:7]))]


def check_answers(data):
    """The client reads what the lines say, however they arrive, and skips unknown ones."""
    due = [one for one in data.split(b"\n")[:-1] if one.strip()]
    heard = _heard(split(data, Random(data)))
    assert heard == _heard([data])
    known = {
        commands.tag_of(kind): kind for kind in (Result, Error, EventLine, ShuttingDown, Hello)
    }
    for text, message in zip(due, heard, strict=True):
        with suppress(ValueError, RecursionError):  # in a field that the client skips
            if message != "unreadable":
                assert isinstance(message, known.get(json.loads(text)["type"], type(None)))


def _heard(chunks):
    client, heard = core.Connection(Socket(chunks)), []
    while True:
        try:
            client.read().send(None)  # the socket never suspends
        except StopIteration as read:
            heard.append(read.value)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            heard.append("unreadable")  # the client trusts its daemon, and passes these on
        except ConnectionResetError:
            return heard
