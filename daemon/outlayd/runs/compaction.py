"""Replacing a conversation with its summary: when the context fills, and for a handoff."""

from itertools import takewhile

from msgspec.structs import replace

from outlayd.providers.messages import Failure, Reply, Usage, UserMessage
from outlayd.runs import export, trimming, wording
from outlayd.runs.calls import Answered, Cause, Outdated, Result, Step, call_model
from outlayd.runs.conversation import Size
from outlayd.runs.entries import Revision, Summary
from outlayd.runs.run import Run
from outlayd.runs.text import clip, last_of, one_line

SUMMARY_TOKENS_MAX = 4096
FULL = 0.9  # of the context, counting the next reply
# After an overflow the stated context size is not to be trusted. A request may then pass the last
# one that the model took by this many tokens, for each overflow in turn.
BEYOND_TOKENS = (2000, 200)
REFUSED_CHARS_KEPT = 1000


def is_due(run: Run) -> bool:
    if run.record.overflows is not None or run.tree.record.handoff:
        return True
    full = run.talk.size().estimate + run.model.max_output_tokens > FULL * run.model.context_max
    return full and run.talk.has_reply


async def compact(run: Run) -> Result:
    talk, model, record, handoff = run.talk, run.model, run.record, run.tree.record.handoff
    if (record.overflows or 0) > len(BEYOND_TOKENS):
        await _abridge(run)
        return Outdated()
    record.overflows = record.overflows or 0  # stored with the call, so that a restart goes on
    output = min(SUMMARY_TOKENS_MAX, model.max_output_tokens)
    room = FULL * model.context_max - output
    if record.overflows:
        room = min(room, talk.measured_tokens + BEYOND_TOKENS[record.overflows - 1])

    def fits(size: Size) -> bool:
        return size.estimate <= room

    def prepare() -> None:
        talk.revise(revision)
        run.save()

    revision = trimming.fit(talk, wording.SUMMARISE, fits, prompts_too=True)
    cause: Cause = "handoff" if handoff else "compaction"
    result = await call_model(run, Step(cause, talk.size(revision).bound, output, prepare, output))
    match result:
        case Answered(reply) if not reply.text.strip():
            return Failure("permanent", f"{model.name} wrote an empty summary", Usage())
        case Answered(reply):
            _replace_with(run, reply.text)
    return result


async def _abridge(run: Run) -> None:
    """Where not even the request for a summary fits, each step is kept in a few words.

    Messages that the model has yet to read are given again whole.
    """
    await run.host.store.commit()
    entries = run.talk.stored()
    lines = [f"{one.role} {one.tool or ''}: {one.text}" for one in export.messages(entries)]
    room = run.talk.measured_tokens // 2  # in characters, and so well within what the model took
    each = max(trimming.STUB_CHARS, room // len(lines))
    _replace_with(run, last_of("\n".join(one_line(line, each) for line in lines), room))
    unread = list(takewhile(lambda entry: not isinstance(entry, Reply), reversed(entries)))
    for entry in reversed(unread):
        if isinstance(entry, UserMessage):
            run.talk.add(entry)
    run.tree.note(
        f"A conversation was too long for {run.model.name} to summarise, so its steps were cut "
        "short. With the model's true context_tokens in config.toml it is summarised in time."
    )


def _replace_with(run: Run, summary: str) -> None:
    talk, text = run.talk, wording.SUMMARY.format(summary=summary)
    text += "" if run.tree.record.handoff else wording.RESUME_TASK + talk.task
    talk.add(Summary(text, talk.prefix_name, talk.task))
    run.record.overflows = None
    run.save()


def meet_overflow(run: Run) -> bool:
    """Whether a compaction may yet help. If not, it leaves the conversation fit to go on with."""
    talk, record = run.talk, run.record
    run.save()
    # The last is to abridge it. One that this model never took is kept whole, for another model.
    remedies = len(BEYOND_TOKENS) + bool(talk.measured_tokens)
    if (record.overflows or 0) < remedies and (
        talk.has_reply or talk.measured_tokens or is_due(run)
    ):
        record.overflows = (record.overflows or 0) + 1
        return True
    last = talk.tail[-1]
    if isinstance(last, UserMessage):
        summary, lead, task = last.text.rpartition(wording.RESUME_TASK)
        shortened = summary + lead + clip(task, REFUSED_CHARS_KEPT)
        talk.add(Revision(1, (replace(last, text=shortened),)))
    return False
