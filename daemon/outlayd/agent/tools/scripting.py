"""The `run_script` tool: what a script's `ctx` does.

A script is no run of its own. Its helpers are its caller's jobs, and its journal is part of its
caller's conversation. So whatever resumes a run resumes its script.
"""

from collections import ChainMap, deque
from typing import Annotated

import msgspec
import trio
from msgspec import Meta, Raw, Struct

from outlay_protocol import events
from outlayd import clock
from outlayd.agent import figures, wording
from outlayd.agent.agent import Agent
from outlayd.agent.records import CutShort, Done
from outlayd.agent.tools.call import Call, Later, Unaffordable, no_such_tool
from outlayd.agent.tools.dispatcher import dispatch, refuse
from outlayd.metering import waits
from outlayd.metering.waits import NO_WAIT, Wait
from outlayd.providers.messages import Reply, ToolCall
from outlayd.scripts.journal import JOURNAL_BYTES_MAX, Ended, HostCall, Settled
from outlayd.scripts.script import Script
from outlayd.text import clip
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


_parse_arguments = parser_of(_Arguments)


def as_reply(root: str, source: str, input: str) -> Reply:
    """A person's script is stored as if a model had asked for it."""
    arguments = msgspec.json.encode(RunScript(source, input)).decode()
    return Reply("script", tool_calls=(ToolCall(f"script_{root}", "run_script", arguments),))


async def run_script(call: Call, asked: RunScript) -> Output:
    logs = deque[str](maxlen=LOGS_TOLD)
    script = Script(asked.source, asked.input, call.agent.conversation.journal(call.place[0]))
    async with script.running() as nursery:
        ended = await _ScriptHost(call, logs, nursery).serve(script)
        jobs = call.agent.run.jobs
        its_jobs = jobs.started_within(call.key)
        for job in its_jobs:
            call.agent.tree.stop(job.worker, "its script ended")
    for job in its_jobs:
        await jobs.wait_for(job)
    logged = "".join(f"[log] {line}\n" for line in logs)
    text = cut_output(wording.SCRIPT_FAILED + ended.text if ended.failed else ended.text)
    return Output(logged + text, is_error=ended.failed, bare=ended.text, ran_out=ended.exhausted)


def end_tree(root: Agent, output: Output) -> None:
    """A tree whose root is a person's script ends as that script does."""
    tree = root.tree
    text = output.text if output.bare is None else output.bare
    if not output.is_error:
        tree.end(root.run, Done(text))
    elif output.ran_out and tree.spender.budget.account.policy == "finish":
        tree.notes.add(f"The script ended early: {text}", scaled_down=True)
        tree.end(root.run, CutShort(root.run.findings() or wording.NO_FINDINGS, text))
    else:
        tree.fail(root.run, "budget" if output.ran_out else "script", text)


class _ScriptHost:
    """Carries out one script's calls, and writes each outcome in its journal."""

    def __init__(self, call: Call, logs: deque[str], nursery: trio.Nursery) -> None:
        self._agent = call.agent
        (self._index,) = call.place
        self._logs = logs
        self._nursery = nursery
        self._journal = call.agent.conversation.journal(self._index)
        self._journal_bytes = sum(len(entry.value) for entry in self._journal)
        # What a script has read, its model has not.
        read = dict(entry.seen for entry in self._journal if entry.seen)
        self._seen = ChainMap(read, call.agent.conversation.seen)
        self._for_news = trio.lowlevel.ParkingLot()
        self._helpers_awaited = 0
        self._sleeps_awaited = 0

    async def serve(self, script: Script) -> Ended:
        run = self._agent.run
        ended = None
        while ended is None:
            entries_known = len(self._journal)
            with run.payer.waiting(Wait(waits.SCRIPT, "running a script")):
                calls, ended = await script.advance()
            delegations = deque(call.arguments for call in calls if call.name == "delegate")
            for call in calls:
                if ended is None or call.name == "log":
                    await self._perform(call, delegations)
            ended = ended or await self._wait_for_more_than(entries_known)
        return ended

    async def _wait_for_more_than(self, entries: int) -> Ended | None:
        """Returns how the script ends, if it cannot go on."""
        if self._journal_bytes > JOURNAL_BYTES_MAX:
            return Ended(f"its calls may return at most {JOURNAL_BYTES_MAX // 2**20} MiB", True)
        if len(self._journal) > entries:
            return None
        if not (self._helpers_awaited or self._sleeps_awaited):
            return Ended("it waits for something that can never happen", failed=True)
        run = self._agent.run
        reason = waits.HELPERS if self._helpers_awaited else waits.SLEEP

        def is_over() -> bool:
            has_no_helper_left = reason is waits.HELPERS and not run.jobs.live_count
            return has_no_helper_left or len(self._journal) > entries

        with run.payer.waiting(Wait(reason, is_over=is_over)):
            await self._for_news.park()
        return None

    async def _perform(self, call: HostCall, delegations: deque[str]) -> None:
        try:
            if call.name == "delegate":
                await self._dispatch(call, ToolCall("", "delegate", call.arguments), delegations)
                delegations.popleft()
                return
            asked: _Arguments = _parse_arguments(call.arguments)
            match call.name:
                case "call":
                    await self._call_tool(
                        call, ToolCall("", asked.tool, bytes(asked.arguments).decode())
                    )
                case "sleep":
                    self._sleeps_awaited += 1
                    self._nursery.start_soon(self._sleep, call, asked.until)
                case "budget":
                    self._settle(call, figures.for_script(self._agent))
                case "now":
                    self._settle(call, clock.now())
                case "log":
                    self._log(call, clip(asked.text, LOG_CHARS_MAX))
                case _:
                    raise ToolError("ctx has no such function")
        except ToolError as error:
            self._settle(call, None, error=str(error), exhausted=isinstance(error, Unaffordable))

    async def _call_tool(self, call: HostCall, tool_call: ToolCall) -> None:
        agent = self._agent
        if not await agent.tree.spender.admit_unpaid_work(agent.run.payer):
            raise Unaffordable(wording.OUT_OF_TIME)
        effect = agent.equipment.toolbox.effect_of(tool_call.name)
        if effect == "helper":  # that is `ctx.delegate`
            error = no_such_tool(agent, tool_call.name)
            self._settle_with(call, refuse(agent, (self._index, call.number), tool_call, error))
            return
        with agent.run.payer.waiting(Wait(waits.TOOL) if effect == "read" else NO_WAIT):
            await self._dispatch(call, tool_call, deque())

    async def _dispatch(self, call: HostCall, tool_call: ToolCall, upcoming: deque[str]) -> None:
        place = (self._index, call.number)
        result = await dispatch(self._agent, place, tool_call, self._seen, upcoming)
        if isinstance(result, Later):
            self._helpers_awaited += 1
            self._nursery.start_soon(self._settle_later, call, result)
        else:
            self._settle_with(call, result)

    async def _settle_later(self, call: HostCall, later: Later) -> None:
        output = await later.output()
        self._helpers_awaited -= 1
        self._settle_with(call, output)

    async def _sleep(self, call: HostCall, until: float) -> None:
        await clock.sleep_until(until)
        self._sleeps_awaited -= 1
        self._settle(call, None)

    def _log(self, call: HostCall, text: str) -> None:
        self._logs.append(text)
        self._agent.tree.feed.emit(events.ScriptLogged(self._agent.run.name, text))
        self._settle(call, None)

    def _settle_with(self, call: HostCall, output: Output) -> None:
        if output.seen:
            self._seen.update([output.seen])
        if output.is_error:
            self._settle(call, None, error=output.text, exhausted=output.ran_out)
        else:
            self._settle(
                call, Raw(output.text) if output.is_json else output.text, seen=output.seen
            )

    def _settle(
        self,
        call: HostCall,
        value: object,
        *,
        error: str | None = None,
        exhausted: bool = False,
        seen: tuple[str, str] | None = None,
    ) -> None:
        encoded = Raw(msgspec.json.encode(value))
        self._journal_bytes += len(encoded) + len(error or "")
        entry = Settled(self._index, call.number, call.mark, encoded, error, exhausted, seen)
        self._agent.conversation.add(entry)
        self._for_news.unpark_all()
