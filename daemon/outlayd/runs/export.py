"""A session's conversations, as they happened: nothing trimmed and nothing summarised away."""

from collections.abc import Iterator

from outlay_protocol.commands import Export
from outlay_protocol.status import Message, Transcript
from outlayd.providers.messages import Reply, ToolCall, UserMessage
from outlayd.runs.entries import Finished, Prompt, Summary, decode_entries
from outlayd.runs.records import RunRecord, TreeRecord, name_of, unknown
from outlayd.runs.session import Session
from outlayd.store.store import Store


def export(session: Session, helper: str | None) -> Export:
    store, record = session.host.store, session.record
    conversations = [
        Transcript(name, run.title, list(_messages(store, run.id)))
        for tree in store.owned_by("trees", record.id, TreeRecord)
        for run in store.owned_by("runs", tree.id, RunRecord)
        if run.parent and helper in (None, name := name_of("run", run.id))
    ]
    if helper is None:
        conversations.insert(0, Transcript(None, record.title, list(_messages(store, -record.id))))
    elif not conversations:
        raise unknown("run", helper)
    return Export(session.name, conversations)


def _messages(store: Store, conversation: int) -> Iterator[Message]:
    calls: tuple[ToolCall, ...] = ()
    for entry in decode_entries(store.entries(conversation)):
        match entry:
            case Prompt(text) | UserMessage(text) | Summary(text):
                yield Message("user", text)
            case Reply(text=text, tool_calls=calls):
                if text:
                    yield Message("assistant", text)
                yield from (Message("tool_call", call.arguments, call.name) for call in calls)
            case Finished(index, result):
                yield Message("tool_result", result.text, calls[index].name)
