"""A session's conversations, as they happened."""

from outlay_protocol.commands import Export
from outlay_protocol.status import Message, Transcript
from outlayd.agent.conversations import id_of_helpers, id_of_sessions
from outlayd.agent.records import RunRecord, TreeRecord
from outlayd.conversation import transcript
from outlayd.conversation.entries import decode_entries
from outlayd.ids import name_of, unknown
from outlayd.sessions.session import Session
from outlayd.store.store import Store


def export(store: Store, session: Session, helper: str | None) -> Export:
    """One helper's, or all. It is as of the last commit."""

    def messages(conversation: int) -> list[Message]:
        return list(transcript.messages(decode_entries(store.entries(conversation))))

    record = session.record
    conversations = []
    if helper is None:
        conversations.append(Transcript(None, record.title, messages(id_of_sessions(record.id))))
    for tree in store.owned_by("trees", record.id, TreeRecord):
        for run in store.owned_by("runs", tree.id, RunRecord):
            name = name_of("run", run.id)
            if run.parent and helper in (None, name):
                conversations.append(Transcript(name, run.title, messages(id_of_helpers(run.id))))
    if helper and not conversations:
        raise unknown("run", helper)
    return Export(session.name, conversations)
