"""Making a last request fit, for a closing call or a summary. What is stored stays whole."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from outlayd.conversation.conversation import Conversation
from outlayd.conversation.entries import Revision
from outlayd.providers.messages import Reply, ToolResults, UserMessage
from outlayd.providers.requests import Size
from outlayd.text import clip

STUB_CHARS = 60


def fit(
    conversation: Conversation,
    note: str,
    results_heading: str,
    fits: Callable[[Size], bool],
    *,
    prompts_too: bool = False,
) -> Revision:
    """The fullest request that fits and ends in `note`; if none fits, the smallest.

    Results that the model has not yet read are trimmed, all to one length. If even stubs do not
    fit, the last exchange is dropped, and what fits of it is told under `results_heading`. A
    summary may also trim the prompts that are unread, as they are given again after it.
    """
    unread = [message for message in conversation.tail if not isinstance(message, Reply)]
    first = unread[0]
    reply = conversation.tail[0]
    results = first.results if isinstance(first, ToolResults) else ()
    calls = reply.tool_calls if results and isinstance(reply, Reply) else ()

    def short(message: UserMessage | ToolResults, chars: int) -> UserMessage | ToolResults:
        if isinstance(message, ToolResults):
            clipped = (replace(one, text=clip(one.text, chars)) for one in message.results)
            return replace(message, results=tuple(clipped))
        return replace(message, text=clip(message.text, chars)) if prompts_too else message

    def revision(drop: int, head: UserMessage | ToolResults, chars: int) -> Revision:
        *rest, last = head, *(short(message, chars) for message in unread[1:])
        return Revision(drop, (*rest, replace(last, note=note)))

    def trimmed(chars: int) -> Revision:
        return revision(len(unread), short(first, chars), chars)

    def dropped(chars: int) -> Revision:
        told = "\n".join(
            f"{call.name} {clip(call.arguments, min(chars, STUB_CHARS))}: {clip(one.text, chars)}"
            for call, one in zip(calls, results, strict=True)
        )
        head = UserMessage(results_heading + told if chars else "…")
        return revision(len(conversation.tail), head, chars)

    prompts = [len(message.text) for message in unread if isinstance(message, UserMessage)]
    longest = max([len(one.text) for one in results] + prompts)

    def fullest(plan: Callable[[int], Revision], least: int) -> Revision:
        if fits(conversation.size(whole := plan(longest))):
            return whole
        lengths = range(longest, least, -1)
        too_long = bisect_left(
            lengths, True, key=lambda chars: fits(conversation.size(plan(chars)))
        )
        return plan(longest - too_long)

    best = fullest(trimmed, STUB_CHARS)
    return best if not results or fits(conversation.size(best)) else fullest(dropped, 0)
