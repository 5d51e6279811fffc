"""What every command has: the client, its options, and the ways to report."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TypeVar

import msgspec

from outlay import Client, NotFound
from outlay.display import text
from outlay.errors import usage
from outlay_protocol.commands import ListSessions
from outlay_protocol.status import Status

T = TypeVar("T")

DONE, FAILED, USAGE, PAUSED, SCALED_DOWN, OVER_BUDGET, STOPPED = range(7)
INTERRUPTED = 130


class Context:
    def __init__(self, client: Client, options: Namespace) -> None:
        self.client = client
        self.call = client.call
        self.options = options

    @property
    def directory(self) -> str:
        try:
            return os.getcwd()
        except FileNotFoundError:
            raise usage("the current directory no longer exists") from None

    @property
    def at_terminal(self) -> bool:
        """A person can see standard error and answer. A job in the background cannot."""
        try:
            return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
        except OSError:
            return False

    def session(self, name: str | None = None) -> str:
        name = self.options.session if name is None else name
        if name != "last":
            return str(name)
        found = self.call(ListSessions(directory=self.directory, limit=1)).sessions
        if not found:
            raise NotFound("not_found", "no session in this directory; see `outlay sessions --all`")
        return found[0].session

    def report(self, data: T, in_words: Callable[[T], str]) -> None:
        if self.options.json:
            print_json(data)
        elif words := in_words(data):
            print(words)


def print_json(data: object) -> None:
    """In UTF-8, whatever the locale."""
    try:
        encoded = msgspec.json.encode(data).decode()
    except UnicodeEncodeError:  # it quotes a path or an argument that is not text
        import json

        encoded = json.dumps(msgspec.to_builtins(data))
    sys.stdout.buffer.write(f"{text.inert_json(encoded)}\n".encode())
    sys.stdout.flush()


def tell(words: str) -> None:
    """For the person, and never part of a command's output."""
    print(words, file=sys.stderr)


def exit_code(status: Status) -> int:
    match status.state:
        case "done":
            return SCALED_DOWN if status.scaled_down else DONE
        case "failed":
            return OVER_BUDGET if status.error_code == "budget" else FAILED
        case "stopped":
            return STOPPED
        case "paused":
            return PAUSED
    return DONE
