"""Replacing a conversation with its summary: when the context fills, and for a handoff."""

from functools import partial

from outlayd.budget.requests import Close, Cut
from outlayd.providers.messages import Failure, Usage
from outlayd.runs import trimming, wording
from outlayd.runs.calls import Answered, Step, call_model
from outlayd.runs.entries import Summary
from outlayd.runs.run import Run

SUMMARY_TOKENS_MAX = 4096
FULL = 0.9  # of the context, counting the next reply


def is_due(run: Run) -> bool:
    context = run.model.context_tokens
    if context is None or not run.talk.has_reply:
        return False
    return run.talk.size().estimate + run.model.max_output_tokens > FULL * context


async def compact(run: Run, *, overflowed: bool = False) -> Answered | Failure | Close | Cut:
    """After an overflow the stated context size is not to be trusted, so it sends the least."""
    talk, model, handoff = run.talk, run.model, run.tree.record.handoff
    output = min(SUMMARY_TOKENS_MAX, model.max_output_tokens)
    room = FULL * (model.context_tokens or 10**9) - output
    revision = trimming.fit(
        talk, wording.SUMMARISE, lambda size: size.estimate <= room and not overflowed
    )
    step = Step(
        "handoff" if handoff else "compaction",
        talk.size(revision).bound,
        output,
        partial(talk.revise, revision),
        output_min=output,
    )
    result = await call_model(run, step)
    match result:
        case Failure("overflow") if not overflowed:
            return await compact(run, overflowed=True)
        case Answered(reply) if not reply.text.strip():
            return Failure("permanent", f"{model.name} wrote an empty summary", Usage())
        case Answered(reply):
            text = wording.SUMMARY.format(summary=reply.text)
            talk.add(
                Summary(text if handoff else text + wording.RESUME_TASK.format(task=talk.task))
            )
    return result
