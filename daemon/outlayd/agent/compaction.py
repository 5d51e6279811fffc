"""Replacing a conversation with its summary: when the context fills, and for a handoff.

If the model refuses even the request for a summary as too long, that request is trimmed further,
twice. After that the conversation is abridged with no model call.
"""

from itertools import takewhile

from msgspec.structs import replace

from outlayd.agent import wording
from outlayd.agent.agent import Agent, conversation_id
from outlayd.agent.calls import Result, call_model
from outlayd.agent.records import Compacting
from outlayd.conversation import transcript, trimming
from outlayd.conversation.entries import Revision, Summary
from outlayd.metering.bounds import Cause
from outlayd.metering.spender import Paid, Withdrawn
from outlayd.providers.messages import Failure, Reply, Usage, UserMessage
from outlayd.providers.requests import Size
from outlayd.text import clip, last_of, one_line

SUMMARY_TOKENS_MAX = 4096
FULL = 0.9  # of the context, counting the next reply
# After an overflow the stated context size is not to be trusted. A request may then pass the last
# one that the model took by this many tokens, for each overflow in turn.
BEYOND_TOKENS = (2000, 200)
REFUSED_CHARS_KEPT = 1000


def is_due(agent: Agent) -> bool:
    if isinstance(agent.run.phase, Compacting) or agent.tree.record.kind == "handoff":
        return True
    model = agent.run.model
    tokens = agent.conversation.size().likely_tokens + model.max_output_tokens
    return tokens > FULL * model.context_max and agent.conversation.has_reply


def _overflows(agent: Agent) -> int:
    phase = agent.run.phase
    return phase.overflows if isinstance(phase, Compacting) else 0


async def compact(agent: Agent) -> Result:
    conversation = agent.conversation
    model = agent.run.model
    overflows = _overflows(agent)
    if overflows > len(BEYOND_TOKENS):
        await _abridge(agent)
        return Withdrawn()
    agent.run.compact(overflows)
    output_tokens = min(SUMMARY_TOKENS_MAX, model.max_output_tokens)
    room = FULL * model.context_max - output_tokens
    if overflows:
        room = min(room, conversation.counted_tokens + BEYOND_TOKENS[overflows - 1])

    def fits(size: Size) -> bool:
        return size.likely_tokens <= room

    def prepare() -> None:
        conversation.revise(revision)

    revision = trimming.fit(
        conversation, wording.SUMMARISE, wording.LAST_RESULTS, fits, prompts_too=True
    )
    cause: Cause = "handoff" if agent.tree.record.kind == "handoff" else "compaction"
    size = conversation.size(revision)
    result = await call_model(agent, cause, size, prepare, output_tokens, output_tokens)
    if isinstance(result, Paid):
        if not result.response.text.strip():
            return Failure("permanent", f"{model.name} wrote an empty summary", Usage())
        _replace_with(agent, result.response.text)
    return result


async def _abridge(agent: Agent) -> None:
    """Each step is kept in a few words. Messages that the model has yet to read are kept whole."""
    await agent.equipment.commit()
    id_ = conversation_id(agent.tree, agent.run)
    entries = agent.equipment.conversations.since_last_summary(id_)
    lines = [f"{one.role} {one.tool or ''}: {one.text}" for one in transcript.messages(entries)]
    # In characters, and so well within what the model took.
    room = agent.conversation.counted_tokens // 2
    each = max(trimming.STUB_CHARS, room // len(lines))
    _replace_with(agent, last_of("\n".join(one_line(line, each) for line in lines), room))
    unread = list(takewhile(lambda entry: not isinstance(entry, Reply), reversed(entries)))
    for entry in reversed(unread):
        if isinstance(entry, UserMessage):
            agent.conversation.add(entry)
    agent.tree.notes.add(
        f"A conversation was too long for {agent.run.model.name} to summarise, so its steps were "
        "cut short. With the model's true context_tokens in config.toml it is summarised in time."
    )


def _replace_with(agent: Agent, summary: str) -> None:
    conversation = agent.conversation
    text = wording.SUMMARY.format(summary=summary)
    if agent.tree.record.kind != "handoff":
        text += wording.RESUME_TASK + conversation.task
    conversation.add(Summary(text, conversation.prefix_name, conversation.task))
    if not agent.run.has_ended:
        agent.run.finish_compacting()


def recover_from_overflow(agent: Agent) -> bool:
    """Whether a compaction may yet help. If not, it leaves the conversation fit to go on with."""
    conversation = agent.conversation
    was_ever_taken = conversation.counted_tokens > 0
    # The last is to abridge it. One that this model never took is kept whole, for another model.
    remedies = len(BEYOND_TOKENS) + (1 if was_ever_taken else 0)
    has_something_to_summarise = conversation.has_reply or was_ever_taken or is_due(agent)
    if _overflows(agent) < remedies and has_something_to_summarise:
        agent.run.compact(_overflows(agent) + 1)
        return True
    last = conversation.tail[-1]
    if isinstance(last, UserMessage):
        summary, lead, task = last.text.rpartition(wording.RESUME_TASK)
        shortened = summary + lead + clip(task, REFUSED_CHARS_KEPT)
        conversation.add(Revision(1, (replace(last, text=shortened),)))
    return False
