"""One pass through a script, in a sandbox process of its own. Its methods block.

It answers from the journal all that the journal has, so a first run and a replay are the same code.
Results reach the script one at a time and in the journal's order, which makes it deterministic.
"""

import ast
import os
import signal
import sys
import threading
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
import pydantic_monty as monty

from outlayd.scripts import prelude
from outlayd.scripts.journal import CALLS_MAX, JOURNAL_BYTES_MAX, Ended, HostCall, Settled

CPU_S = 30
MEMORY_BYTES_MAX = 128 * 2**20
RESULT_CHARS_MAX = 4_000_000
_STUCK_S = 600
_SCRIPT_FILE = "<python-input-1>"  # the prelude is input 0
_AWAITED = ("delegate", "call", "sleep")
_DIVERGED = Ended("the script took another path when it was replayed", failed=True)


class Interpreter:
    def __init__(self, source: str, input: str, journal: Sequence[Settled]) -> None:
        self._source = source
        self._input = input
        self._journal = journal
        self._busy = threading.Lock()
        self._stack = ExitStack()
        self._pid: int | None = None
        self._closed = False
        self._at: monty.SyncSnapshot | None = None
        self._outcomes: dict[int, Settled] = {}
        self._futures: dict[int, int] = {}  # the sandbox's id for each call that is awaited
        self._calls = self._call_bytes = 0
        self._delivered = 0  # how much of the journal the script has been through

    def advance(self) -> tuple[list[HostCall], Ended | None]:
        """Runs until it needs what the journal lacks. Returns the calls that lack an outcome."""
        calls: list[HostCall] = []
        with self._busy:
            try:
                return calls, self._advance(calls)
            except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                return calls, _failure(error, self._source)
            except monty.MontyError as error:
                return calls, Ended(f"the script's process ended: {error}", failed=True)

    def interrupt(self) -> None:
        """Makes an `advance` in another thread return soon."""
        self._closed = True
        if self._pid and self._busy.locked():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        self._closed = True
        with self._busy:
            self._stack.close()

    def _start(self) -> monty.SyncSnapshot | None:
        pool = monty.Monty(
            min_processes=0,
            max_processes=1,
            request_timeout=_STUCK_S,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
        )
        checkout = self._stack.enter_context(pool).checkout(
            limits={
                "max_feed_duration_secs": CPU_S,
                "max_memory": MEMORY_BYTES_MAX,
                "max_suspensions": 4 * CALLS_MAX,
            },
            # The host then refuses each of them.
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"},
        )
        session = self._stack.enter_context(checkout)
        self._pid = session.worker_pid
        session.feed_run(prelude.SOURCE, inputs={"_input": self._input})
        if self._closed:
            return None
        return session.feed_start(self._source, print_callback=lambda stream, text: None)

    def _advance(self, calls: list[HostCall]) -> Ended | None:
        for entry in self._journal[len(self._outcomes) :]:
            self._outcomes[entry.number] = entry
        if self._at is None and not self._closed:
            self._at = self._start()
        while not self._closed:
            match at := self._at:
                case monty.MontyComplete():
                    return _result(at.output)
                case monty.FunctionSnapshot(function_name="_host", is_os_function=False):
                    step = self._answer(at, calls)
                case monty.FutureSnapshot():
                    step = self._deliver(at)
                case monty.FunctionSnapshot() | monty.NameLookupSnapshot():
                    step = at.resume_auto()  # with nothing on offer, this raises in the script
            if step is None or isinstance(step, Ended):
                return step
            self._at = step
        return None

    def _answer(
        self, at: monty.FunctionSnapshot, calls: list[HostCall]
    ) -> monty.SyncSnapshot | Ended | None:
        try:
            name, arguments = at.args
            text = msgspec.json.encode(_with_sets_sorted(arguments))
        except (TypeError, ValueError, RecursionError) as error:
            return at.resume({"exc_type": "TypeError", "message": f"bad argument: {error}"})
        call = HostCall(self._calls, str(name), text.decode(), zlib.crc32(text))
        if call.number >= CALLS_MAX or self._call_bytes + len(text) > JOURNAL_BYTES_MAX:
            most = f"{CALLS_MAX:,} calls to ctx, of {JOURNAL_BYTES_MAX // 2**20} MiB in all"
            return Ended(f"a script may make at most {most}", failed=True)
        outcome = self._outcomes.get(call.number)
        if outcome is None:
            calls.append(call)
        elif call.mark != outcome.mark != zlib.crc32(msgspec.json.encode(arguments)):
            return _DIVERGED  # the last is the mark in journals that did not sort sets
        answer: monty.ExternalResult
        if name in _AWAITED:
            self._futures[call.number] = at.call_id
            answer = {"future": ...}
        elif outcome or name == "log":
            answer = _external(outcome) if outcome else {"return_value": None}
        else:
            return None
        self._calls = self._calls + 1
        self._call_bytes = self._call_bytes + len(text)
        return at.resume(answer)

    def _deliver(self, at: monty.FutureSnapshot) -> monty.SyncSnapshot | Ended | None:
        while self._delivered < len(self._outcomes):
            entry = self._journal[self._delivered]
            self._delivered += 1
            if entry.number >= self._calls:
                return _DIVERGED
            future = self._futures.pop(entry.number, None)
            if future is not None and future in at.pending_call_ids:
                return at.resume({future: _external(entry)})
        return None


def _with_sets_sorted(value: Any) -> Any:
    """A set's order differs between daemons. msgspec would sort dicts too, and so change marks."""
    match value:
        case dict():
            return {key: _with_sets_sorted(one) for key, one in value.items()}
        case list() | tuple():
            return [_with_sets_sorted(one) for one in value]
        case set() | frozenset():
            return sorted(map(_with_sets_sorted, value), key=repr)
    return value


def _external(entry: Settled) -> monty.ExternalSettledResult:
    if entry.error is None:
        return {"return_value": msgspec.json.decode(entry.value)}
    kind: monty.ExcType = prelude.EXHAUSTED if entry.exhausted else "RuntimeError"
    return {"exc_type": kind, "message": entry.error}


def _result(value: Any) -> Ended:
    try:
        text = (
            value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()
        )
    except (TypeError, ValueError, RecursionError):
        try:
            text = repr(value)
        except (ValueError, RecursionError) as error:
            return Ended(f"the result cannot be written out: {error}", failed=True)
    if text.startswith(("<coroutine object", '["<coroutine object')):
        return Ended("the last expression is a coroutine; is an `await` missing?", failed=True)
    if len(text) > RESULT_CHARS_MAX:
        return Ended(f"a result may have at most {RESULT_CHARS_MAX:,} characters", failed=True)
    return Ended(text)


def _failure(error: monty.MontyRuntimeError | monty.MontySyntaxError, source: str) -> Ended:
    text = error.display("type-msg")[:2000]
    if exhausted := text.startswith(prelude.EXHAUSTED):
        text = text.replace(prelude.EXHAUSTED, "BudgetExhausted", 1)
    elif text.startswith("TimeoutError: feed"):
        text = f"TimeoutError: a script may use at most {CPU_S} s of CPU time"
    if frames := [frame for frame in error.traceback() if frame.filename == _SCRIPT_FILE]:
        line = frames[-1].line
        code = (frames[-1].source_line or "").strip()[:200]
        if around := _try_handling_at(line, source):
            text = f"in the `try` of lines {around.lineno} to {around.end_lineno}: {text}"
        else:
            text = f"line {line}: {text}\n    {code}"
    return Ended(text, failed=True, exhausted=exhausted)


def _try_handling_at(line: int, source: str) -> ast.Try | None:
    """An error that passes a `try` uncaught comes back with a line of its handlers."""
    try:
        statements = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for one in statements:
        if isinstance(one, ast.Try) and (one.body[-1].end_lineno or 0) < line <= (
            one.end_lineno or 0
        ):
            return one
    return None
