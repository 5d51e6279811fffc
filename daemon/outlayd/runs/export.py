"""A session's conversations, as they happened: nothing trimmed and nothing summarised away."""

from collections.abc import Iterator

from outlay_protocol.commands import Export
from outlay_protocol.status import Message, Transcript
from outlayd.providers.messages import Reply, ToolCall, UserMessage
from outlayd.runs.entries import Entry, Finished, Prompt, Summary, decode_entries
from outlayd.runs.records import RunRecord, TreeRecord, name_of, unknown
from outlayd.runs.session import Session
from outlayd.store.store import Store


def export(session: Session, helper: str | None) -> Export:
    store, record = session.host.store, session.record
    conversations = [
        Transcript(name, run.title, _whole(store, run.id))
        for tree in store.owned_by("trees", record.id, TreeRecord)
        for run in store.owned_by("runs", tree.id, RunRecord)
        if run.parent and helper in (None, name := name_of("run", run.id))
    ]
    if helper is None:
        conversations.insert(0, Transcript(None, record.title, _whole(store, -record.id)))
    elif not conversations:
        raise unknown("run", helper)
    return Export(session.name, conversations)


def _whole(store: Store, conversation: int) -> list[Message]:
    return list(messages(decode_entries(store.entries(conversation))))


def messages(entries: list[Entry]) -> Iterator[Message]:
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
