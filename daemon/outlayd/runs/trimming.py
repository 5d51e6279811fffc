"""Making a last request fit, for a closing call or a summary. What is stored stays whole."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from outlayd.providers.messages import Reply, ToolResults, UserMessage
from outlayd.runs import wording
from outlayd.runs.conversation import Conversation, Size
from outlayd.runs.entries import Revision
from outlayd.runs.run import clip

STUB_CHARS = 60


def fit(talk: Conversation, note: str, fits: Callable[[Size], bool]) -> Revision:
    """The fullest request that fits and ends in `note`; if none fits, the smallest.

    Results that the model has not yet read are trimmed, all to one length. If even stubs do not
    fit, the last exchange is dropped, and what fits of its results is told as plain text.
    """
    unread = [message for message in talk.tail if not isinstance(message, Reply)]
    first = unread[0]
    results = first.results if isinstance(first, ToolResults) else ()

    def revision(drop: int, head: UserMessage | ToolResults) -> Revision:
        *rest, last = head, *unread[1:]
        return Revision(drop, (*rest, replace(last, note=note)))

    def trimmed(chars: int) -> Revision:
        short = tuple(replace(result, text=clip(result.text, chars)) for result in results)
        return revision(len(unread), ToolResults(short, first.note) if results else first)

    def dropped(chars: int) -> Revision:
        told = "\n".join(clip(result.text, chars) for result in results)
        return revision(len(talk.tail), UserMessage(wording.LAST_RESULTS + told if chars else "…"))

    longest = max((len(result.text) for result in results), default=0)

    def fullest(plan: Callable[[int], Revision], least: int) -> Revision:
        if fits(talk.size(whole := plan(longest))):
            return whole
        lengths = range(longest, least, -1)
        too_long = bisect_left(lengths, True, key=lambda chars: fits(talk.size(plan(chars))))
        return plan(longest - too_long)

    best = fullest(trimmed, STUB_CHARS)
    return best if not results or fits(talk.size(best)) else fullest(dropped, 0)
