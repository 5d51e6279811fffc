"""An exported session as Markdown."""

import re

from outlay.display import text
from outlay_protocol.commands import Export
from outlay_protocol.status import Message


def markdown(export: Export) -> str:
    parts = []
    for conversation in export.conversations:
        name = f"Helper {conversation.run}" if conversation.run else f"Session {export.session}"
        parts.append(f"# {name}: {text.one_line(conversation.title)}")
        parts += map(_message, conversation.messages)
    return "\n\n".join(parts)


def fenced(body: str, language: str = "") -> str:
    """The fence is longer than any that the body holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body.rstrip()}\n{fence}"


def _message(message: Message) -> str:
    body = text.inert(message.text)
    tool = text.one_line(message.tool or "")
    match message.role:
        case "tool_call":
            return f"Call to {tool}:\n\n{fenced(body, 'json')}"
        case "tool_result":
            return f"Result of {tool}:\n\n{fenced(body)}"
    return f"## {message.role.capitalize()}\n\n{body}"
