"""The `run_script` tool: what a script's `ctx` does.

A script is no run of its own. Its helpers are its caller's children, and its journal is part of
its caller's conversation, so whatever resumes a run resumes its script.
"""

from collections import ChainMap, deque
from functools import partial
from typing import Annotated, Any

import msgspec
import trio
from msgspec import Meta, Raw, Struct

from outlay_protocol import events
from outlayd import clock
from outlayd.budget.requests import Denied, Work
from outlayd.providers.messages import Reply, ToolCall
from outlayd.runs import delegation, figures, tool_use, wording
from outlayd.runs.delegation import Driver, Unaffordable
from outlayd.runs.run import Run
from outlayd.runs.text import clip
from outlayd.scripts.journal import JOURNAL_BYTES_MAX, Ended, HostCall, Settled
from outlayd.scripts.script import Script
from outlayd.tools.base import Output, ToolError, cut_output, parser_of

SOURCE_CHARS_MAX = 1_000_000
LOG_CHARS_MAX = 2000
LOGS_TOLD = 10


class RunScript(Struct):
    source: Annotated[str, Meta(max_length=SOURCE_CHARS_MAX)]
    input: str = ""


class _Arguments(Struct):
    """Of every host call but `delegate`."""

    text: str = ""
    until: float = 0
    tool: str = ""
    arguments: Raw = Raw(b"{}")


_parse, _parse_arguments = parser_of(RunScript), parser_of(_Arguments)


def as_reply(root: Run, source: str, input: str) -> Reply:
    """A person's script is stored as if a model had asked for it."""
    arguments = msgspec.json.encode(RunScript(source, input)).decode()
    return Reply("script", tool_calls=(ToolCall(f"script_{root.name}", "run_script", arguments),))


async def run_script(run: Run, index: int, call: ToolCall, drive_helper: Driver) -> Output:
    if index not in run.talk.journals and not _helpers(run, index):
        tool_use.announce(run, (index,), call)
    context = _Context(run, index, drive_helper)
    try:
        if not (run.is_script or "run_script" in run.tool_names):
            raise tool_use.no_such_tool(run, "run_script")
        ended = await context.run(_parse(call.arguments))
    except ToolError as error:
        ended = Ended(str(error), failed=True)
    logged = "".join(f"[log] {line}\n" for line in context.logs)
    text = cut_output(f"The script failed: {ended.text}" if ended.failed else ended.text)
    output = Output(logged + text, is_error=ended.failed)
    tool_use.report(run, (index,), Output(ended.text, ended.failed))
    if run.is_script:
        _end_tree(run, ended)
    return output


def _end_tree(root: Run, ended: Ended) -> None:
    tree = root.tree
    if not ended.failed:
        tree.end(root, "done", answer=ended.text)
    elif ended.exhausted and tree.budget.account.policy == "finish":
        tree.note(f"The script ended early: {ended.text}", scaled_down=True)
        tree.end(root, "done", ended.text, root.findings() or wording.NO_FINDINGS)
    else:
        tree.fail("budget" if ended.exhausted else "script", ended.text)


def _helpers(run: Run, index: int) -> list[Run]:
    return [child for key, child in run.children.items() if key[:2] == (run.talk.step, index)]


class _Context:
    def __init__(self, run: Run, index: int, drive_helper: Driver) -> None:
        self._run, self._index, self._drive_helper = run, index, drive_helper
        self._journal = run.talk.journals.setdefault(index, [])
        self._bytes = sum(len(entry.value) for entry in self._journal)
        # What a script has read, its model has not.
        self._seen = ChainMap(dict(e.seen for e in self._journal if e.seen), run.talk.seen)
        self._news = trio.lowlevel.ParkingLot()
        self._helping = self._sleeping = 0
        self.logs = deque[str](maxlen=LOGS_TOLD)

    async def run(self, asked: RunScript) -> Ended:
        run, script = self._run, Script(asked.source, asked.input, self._journal)
        async with script.running() as self._nursery:
            while True:
                known = len(self._journal)
                with run.waiting("script", "running a script"):
                    calls, ended = await script.advance()
                briefs = (call.arguments for call in calls if call.name == "delegate")
                run.unstarted = self._unstarted = deque(briefs)
                for call in calls:
                    if not ended or call.name == "log":
                        await self._perform(call)
                if ended := ended or await self._wait_for_more_than(known):
                    break
            for helper in _helpers(run, self._index):
                run.tree.stop(helper, reason="its script ended")
        return ended

    async def _wait_for_more_than(self, known: int) -> Ended | None:
        if self._bytes > JOURNAL_BYTES_MAX:
            return Ended(f"its calls may return at most {JOURNAL_BYTES_MAX // 2**20} MiB", True)
        if len(self._journal) == known:
            if not (self._helping or self._sleeping):
                return Ended("it waits for something that can never happen", failed=True)
            with self._run.waiting("helpers" if self._helping else "sleep"):
                await self._news.park()
        return None

    async def _perform(self, call: HostCall) -> None:
        run, settle = self._run, partial(self._settle, call)
        try:
            if call.name == "delegate":
                await self._delegate(call)
                return
            asked: _Arguments = _parse_arguments(call.arguments)
            match call.name:
                case "call":
                    await self._call(
                        call, ToolCall("", asked.tool, bytes(asked.arguments).decode())
                    )
                case "sleep":
                    self._sleeping += 1
                    self._nursery.start_soon(self._sleep, call, asked.until)
                case "budget":
                    settle(figures.for_script(run))
                case "now":
                    settle(clock.now())
                case "log":
                    self.logs.append(text := clip(asked.text, LOG_CHARS_MAX))
                    run.tree.emit(events.ScriptLogged(run.name, text))
                    settle(None)
                case _:
                    raise ToolError("ctx has no such function")
        except ToolError as error:
            settle(None, error=str(error), exhausted=isinstance(error, Unaffordable))

    async def _delegate(self, call: HostCall) -> None:
        try:
            helper = await delegation.start(self._run, (self._index, call.number), call.arguments)
        finally:
            self._unstarted.popleft()
        self._helping += 1
        self._nursery.start_soon(self._see_through, call, helper)

    async def _see_through(self, call: HostCall, helper: Run) -> None:
        await self._drive_helper(helper)
        self._helping -= 1
        record, words = helper.record, delegation.words_of(helper)
        if record.ending != "done" or (record.output_schema and record.reason):
            self._settle(call, None, error=words, exhausted=record.ran_out)
        else:
            self._settle(call, Raw(words) if record.output_schema else words)

    async def _call(self, call: HostCall, tool_call: ToolCall) -> None:
        run, place = self._run, (self._index, call.number)
        if isinstance(await run.ask(Work(run.budget)), Denied):
            raise Unaffordable(wording.OUT_OF_TIME)
        with run.waiting("tool" if tool_use.reads(run, tool_call) else "start"):
            output = await tool_use.use(run, place, tool_call, self._seen)
        if output.seen:
            self._seen.update([output.seen])
        if output.is_error:
            raise ToolError(output.text)
        self._settle(call, output.text, seen=output.seen)

    async def _sleep(self, call: HostCall, until: float) -> None:
        await clock.sleep_until(until)
        self._sleeping -= 1
        self._settle(call, None)

    def _settle(self, call: HostCall, value: object, **more: Any) -> None:
        entry = Settled(
            self._index, call.number, call.mark, Raw(msgspec.json.encode(value)), **more
        )
        self._bytes += len(entry.value) + len(entry.error or "")
        self._run.talk.add(entry)
        if self._news:
            self._run.wait_is_over()
            self._news.unpark_all()
