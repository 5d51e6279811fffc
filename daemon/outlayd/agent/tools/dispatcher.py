"""The one way to any tool, for models and scripts alike.

A call is announced, checked, approved if it must be, run, masked and reported. A write or a command
has its intent on disk before it starts, so that after a restart it is never made again.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from outlay_protocol import events
from outlayd.agent import wording
from outlayd.agent.agent import Agent, Attendant, is_allowing
from outlayd.agent.tools.call import Call, Later, Row, Unaffordable, no_such_tool
from outlayd.conversation.entries import Intent, Place, is_in_script
from outlayd.metering import waits
from outlayd.metering.waits import Wait
from outlayd.providers.messages import ToolCall
from outlayd.text import last_of, one_line
from outlayd.tools.access import questions
from outlayd.tools.base import Output, ToolError
from outlayd.tools.oversight import after_interruption

SHOWN_CHARS_MAX = 4000

_decode_object = msgspec.json.Decoder(dict[str, object]).decode


async def dispatch(
    agent: Agent,
    place: Place,
    tool_call: ToolCall,
    seen: Mapping[str, str],
    upcoming: Sequence[str] = (),
) -> Output | Later:
    """The caller must store an Output before it next waits."""
    call = _call(agent, place, seen, upcoming)
    effect = agent.equipment.toolbox.effect_of(tool_call.name)
    if effect == "helper":
        return await _start_helper(call, tool_call)
    if not _began_before_a_restart(call):
        _announce(call, tool_call)
    try:
        output = await _carry_out(call, tool_call)
        assert isinstance(output, Output)
    except ToolError as error:
        output = _refusal(error)
        if effect == "script" and not call.is_a_scripts:
            output = replace(output, text=wording.SCRIPT_FAILED + output.text, bare=output.text)
    agent.tree.approvals.forget(agent.run.id)
    output = _masked(call, output)
    _report(call, output, is_shown=effect == "command")
    return output


def refuse(agent: Agent, place: Place, tool_call: ToolCall, error: ToolError) -> Output:
    """Clients hear of the call as of any other that failed."""
    call = _call(agent, place, {}, ())
    output = _refusal(error)
    _announce(call, tool_call)
    _report(call, output, is_shown=False)
    return output


def _call(agent: Agent, place: Place, seen: Mapping[str, str], upcoming: Sequence[str]) -> Call:
    return Call(
        agent.equipment.toolbox.workspace,
        agent.run.name,
        seen,
        Attendant(agent.tree, agent.run),
        exact=is_in_script(place),
        agent=agent,
        place=place,
        upcoming=upcoming,
    )


def _refusal(error: ToolError) -> Output:
    return Output(str(error), is_error=True, ran_out=isinstance(error, Unaffordable))


async def _start_helper(call: Call, tool_call: ToolCall) -> Output | Later:
    """Clients see a helper as a run. They hear of its call only if a model's is refused."""
    try:
        return await _carry_out(call, tool_call)
    except ToolError as error:
        if call.is_a_scripts:
            return _refusal(error)
        return refuse(call.agent, call.place, tool_call, error)


def _began_before_a_restart(call: Call) -> bool:
    agent = call.agent
    if agent.conversation.intent == call.place or agent.tree.approvals.has_asked(agent.run.id):
        return True
    if call.is_a_scripts:
        return False
    is_a_script_with_a_journal = call.place[0] in agent.conversation.journals
    return is_a_script_with_a_journal or agent.run.jobs.has_any_within(call.key)


async def _carry_out(call: Call, tool_call: ToolCall) -> Output | Later:
    agent = call.agent
    if agent.conversation.intent == call.place:
        await after_interruption(call, agent.tree.record.started_at)
        raise ToolError(wording.OUTCOME_UNKNOWN)
    tool = _tool_for(call, tool_call.name)
    arguments = tool.parse(tool_call.arguments)
    if tool.effect not in ("write", "command"):
        return await tool.run(call, arguments)
    for question in await questions(tool, call, arguments):
        answer = await Attendant(agent.tree, agent.run).answer_to(question)
        if not is_allowing(answer):
            raise ToolError(wording.DENIED if answer == "deny" else wording.UNATTENDED)
    return await _act(call, tool, arguments, summary(tool_call, named=True))


def _tool_for(call: Call, name: str) -> Row:
    agent = call.agent
    tool = agent.equipment.toolbox.tools.get(name)
    if tool is None or (tool.effect == "script" and call.is_a_scripts):
        raise no_such_tool(agent, name)
    # A person's own script runs, whatever tools its agent offers to models.
    if name in agent.tool_names or (tool.effect == "script" and agent.is_script):
        return tool
    if tool.effect == "helper":
        raise Unaffordable(wording.AT_DEPTH_LIMIT)
    raise no_such_tool(agent, name)


async def _act(call: Call, tool: Row, arguments: Any, detail: str) -> Output | Later:
    agent = call.agent
    async with agent.equipment.drain.effect():
        agent.conversation.add(Intent(call.place))
        await agent.equipment.commit()
        await trio.lowlevel.checkpoint_if_cancelled()
        with agent.run.payer.waiting(Wait(waits.TOOL, detail)):
            return await tool.run(call, arguments)
    raise ToolError(wording.OUTCOME_UNKNOWN)


def _masked(call: Call, output: Output) -> Output:
    """`bare` is left as it is: only the person sees it, as their own script's answer."""
    masked = partial(call.workspace.masked, person=call.person)
    return replace(output, text=masked(output.text), diff=output.diff and masked(output.diff))


def _announce(call: Call, tool_call: ToolCall) -> None:
    name = one_line(tool_call.name, 80)
    call.agent.tree.feed.emit(
        events.ToolStarted(call.run, _name_of(call), name, summary(tool_call))
    )


def _report(call: Call, output: Output, *, is_shown: bool) -> None:
    tree = call.agent.tree
    error = None
    if output.is_error:
        error = one_line(call.workspace.masked(output.bare or output.text, call.person), 200)
    shown = last_of(output.text, SHOWN_CHARS_MAX) if is_shown else None
    tree.feed.emit(events.ToolEnded(call.run, _name_of(call), error, output.diff, shown))
    if output.changed:
        tree.add_changed_file(output.changed)


def _name_of(call: Call) -> str:
    return ".".join(map(str, (call.run, *call.key)))


def summary(call: ToolCall, *, named: bool = False) -> str:
    """Its first text argument, which for every built-in tool is the one that matters."""
    try:
        arguments = _decode_object(call.arguments)
    except (msgspec.DecodeError, RecursionError):
        arguments = {}
    known = (arguments.get(name) for name in ("command", "pattern", "path", "brief"))
    text = next((value for value in (*known, *arguments.values()) if isinstance(value, str)), "")
    return one_line(f"{call.name} {text}" if named else text, 100)
