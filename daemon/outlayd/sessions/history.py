"""Forking and deleting sessions."""

from msgspec.structs import replace

from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd.agent.records import TreeRecord
from outlayd.agent.tree import erase_past_trees
from outlayd.sessions.session import Session, SessionRecord
from outlayd.sessions.sessions import Sessions
from outlayd.store.store import Store
from outlayd.workspace import trust
from outlayd.workspace.sandbox.shared import Spaces

_COPY = " (continued)"


class History:
    def __init__(self, sessions: Sessions, spaces: Spaces, store: Store) -> None:
        self._sessions = sessions
        self._spaces = spaces
        self._store = store

    def fork(self, source: Session, prompts: int | None) -> Session:
        """It has the first so many prompts, or all, and shares its source's accounts."""
        finished = len(source.record.prompt_ends)
        if prompts is not None and prompts > finished:
            raise Refusal("bad_request", f"{source.name} has only {finished} finished prompts")
        kept = source.record.prompt_ends[:prompts]
        title = (
            source.record.title.removesuffix(_COPY) + _COPY if kept else f"Fork of {source.name}"
        )
        record = replace(
            source.record,
            id=self._store.next_id("session"),
            stage="listed",
            title=title,
            last_tree=None,
            always=[],
            prompt_ends=kept,
        )
        fork = self._sessions.add(record)
        if kept:
            entries, events = kept[-1]
            self._store.copy_session(source.record.id, record.id, entries, events)
            fork.feed.inherit(events)
        return fork

    def delete(self, session: Session) -> None:
        """All that was said goes. What a receipt of the shared accounts needs stays."""
        if session.trees:
            remedy = f"`outlay stop {session.name}` first"
            raise Refusal("conflict", f"{session.name} is still working: {remedy}")
        id_ = session.record.id
        self._store.erase_session(id_, session.name)
        self._spaces.discard(id_)
        erase_past_trees(self._store, id_)
        session.mark_deleted()


def remember_earlier_projects(home: Home, store: Store) -> None:
    """Once, for a database from before Outlay kept records of where agents could write."""
    if trust.records_of(home).exists():
        return
    trees = store.all("trees", TreeRecord)
    could_write = {tree.session: tree.environment for tree in trees if tree.access != "read-only"}
    for id_, environment in could_write.items():
        session = store.require("sessions", id_, SessionRecord)
        if session.stage != "deleted":
            trust.remember(home, session.directory, environment)
    trust.records_of(home).mkdir(exist_ok=True)
