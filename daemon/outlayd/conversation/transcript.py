"""A conversation as it happened: nothing trimmed, and nothing summarised away."""

from collections.abc import Iterable, Iterator

from outlay_protocol.status import Message
from outlayd.conversation.entries import Entry, Finished, Prompt, Summary
from outlayd.providers.messages import Reply, ToolCall, UserMessage


def messages(entries: Iterable[Entry]) -> Iterator[Message]:
    calls: tuple[ToolCall, ...] = ()
    for entry in entries:
        match entry:
            case Prompt(text) | UserMessage(text) | Summary(text):
                yield Message("user", text)
            case Reply(text=text, tool_calls=calls):
                if text:
                    yield Message("assistant", text)
                yield from (Message("tool_call", call.arguments, call.name) for call in calls)
            case Finished(index, result):
                yield Message("tool_result", result.text, calls[index].name)
