"""Making a last request fit, for a closing call or a summary. What is stored stays whole."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from outlayd.providers.messages import Reply, ToolResults, UserMessage
from outlayd.runs import wording
from outlayd.runs.conversation import Conversation, Size
from outlayd.runs.entries import Revision
from outlayd.runs.text import clip

STUB_CHARS = 60


def fit(
    talk: Conversation, note: str, fits: Callable[[Size], bool], *, prompts_too: bool = False
) -> Revision:
    """The fullest request that fits and ends in `note`; if none fits, the smallest.

    Results that the model has not yet read are trimmed, all to one length. If even stubs do not
    fit, the last exchange is dropped, and what fits of it is told as plain text. A summary may also
    trim the prompts that are unread, as they are given again after it.
    """
    unread = [message for message in talk.tail if not isinstance(message, Reply)]
    first, reply = unread[0], talk.tail[0]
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
        head = UserMessage(wording.LAST_RESULTS + told if chars else "…")
        return revision(len(talk.tail), head, chars)

    prompts = [len(message.text) for message in unread if isinstance(message, UserMessage)]
    longest = max([len(one.text) for one in results] + prompts)

    def fullest(plan: Callable[[int], Revision], least: int) -> Revision:
        if fits(talk.size(whole := plan(longest))):
            return whole
        lengths = range(longest, least, -1)
        too_long = bisect_left(lengths, True, key=lambda chars: fits(talk.size(plan(chars))))
        return plan(longest - too_long)

    best = fullest(trimmed, STUB_CHARS)
    return best if not results or fits(talk.size(best)) else fullest(dropped, 0)
