"""Stored sessions: listing, forking and deleting them."""

from pathlib import Path

from msgspec.structs import replace

from outlay_protocol.errors import Refusal
from outlay_protocol.status import SessionSummary
from outlayd.config import SandboxConfig
from outlayd.runs import views
from outlayd.runs.records import RunRecord, TreeRecord
from outlayd.runs.session import Session
from outlayd.runs.sessions import Sessions

_COPY = " (continued)"


def summaries(sessions: Sessions, directory: str | None, limit: int) -> list[SessionSummary]:
    if directory and "\0" in directory:
        raise Refusal("bad_request", "a directory's name has no NUL character")
    place = directory and str(Path(directory).resolve())
    summaries = []
    for id_ in sessions.host.store.recent_sessions(place, limit):
        session = sessions.find(id_)
        if session is None:
            continue
        record = session.record
        root = sessions.host.store.get("runs", record.last_tree, RunRecord)
        state = session.trees[0].state if session.trees else (root and root.ending) or "done"
        used = views.used(session.account)
        summaries.append(
            SessionSummary(
                session.name, record.title, record.directory, state, used, record.updated_at
            )
        )
    return summaries


def fork(sessions: Sessions, source: Session, prompts: int | None) -> Session:
    ends = source.record.prompt_ends
    if prompts is not None and prompts > len(ends):
        raise Refusal("bad_request", f"{source.name} has only {len(ends)} finished prompts")
    record = replace(
        source.record,
        id=sessions.host.store.next_id("session"),
        title=f"{source.record.title.removesuffix(_COPY)}{_COPY}"
        if ends[:prompts]
        else f"Fork of {source.name}",
        last_tree=0,
        always=[],
        prompt_ends=ends[:prompts],
    )
    fork = sessions.add(record)
    if record.prompt_ends:
        entries, events = record.prompt_ends[-1]
        sessions.host.store.copy_session(source.record.id, record.id, entries, events)
        fork.feed.inherit(events)
    return fork


def delete(session: Session) -> None:
    if session.trees:
        remedy = f"`outlay stop {session.name}` first"
        raise Refusal("conflict", f"{session.name} is still working: {remedy}")
    store, record = session.host.store, session.record
    store.erase_session(record.id, session.name)
    session.host.workspaces.spaces.discard(record.id)
    for tree in store.owned_by("trees", record.id, TreeRecord):
        blank = replace(
            tree,
            prompt=None,
            script=None,
            notes=[],
            files_changed=[],
            environment={},
            flagged=[],
            sandbox=SandboxConfig(),
        )
        store.put("trees", tree.id, record.id, blank)
        for run in store.owned_by("runs", tree.id, RunRecord):
            bare = RunRecord(id=run.id, parent=run.parent, title="(deleted)", model=run.model)
            store.put("runs", run.id, tree.id, bare)
    record.deleted, record.title, record.directory = True, "", ""
    record.always = []
    session.save()
