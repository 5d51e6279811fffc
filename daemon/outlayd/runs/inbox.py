"""What waits for a person, and what one should know of, across sessions.

Pauses, approvals and missing keys are read from the live trees. Notices are stored until dismissed.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from outlay_protocol import events
from outlay_protocol.status import InboxItem
from outlayd import clock
from outlayd.runs import limits
from outlayd.runs.host import Host
from outlayd.runs.records import QuestionRecord, name_of
from outlayd.runs.run import Run
from outlayd.runs.text import clip

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree

TEXT_CHARS_MAX = 1000


def waiting(trees: Iterable["Tree"]) -> Iterator[InboxItem]:
    for tree in sorted(trees, key=lambda tree: tree.record.id):
        yield from (of_question(tree, question) for question in tree.questions.shown.values())
        if tree.lacks_key and not tree.root.ended:
            yield of_key(tree.lacks_key)


def of_question(tree: "Tree", question: QuestionRecord) -> InboxItem:
    if question.asks:
        name = name_of("approval", question.id)
        text, command = question.asks.summary, f"outlay approve {name}"
        return _item(tree, name, "approval", text, command, question.opened_at)
    text = f"Ran out of {limits.named(tree.pauses.blocking, tree.budget)}."
    if failure := next(filter(None, (run.record.failure for run in tree.live.values())), None):
        text += f" Calls are failing: {failure}"
    command = f"outlay attach {tree.session.name}"
    return _item(tree, name_of("pause", question.id), "pause", text, command, question.opened_at)


def of_key(run: Run) -> InboxItem:
    tree, text = run.tree, f"{run.tree.what_is_missing(run.model)}."
    command = f"outlay wait {tree.session.name}"
    return _item(tree, tree.root.name, "key", text, command, tree.session.record.updated_at)


def notice_ending(tree: "Tree") -> None:
    """Nobody saw how an unattended tree ended."""
    record, root = tree.record, tree.root.record
    failed = root.ending == "failed"
    lost = [run.record.reason for run in tree.runs.values() if run.record.ending == "failed"]
    if not record.attended and (lost or record.scaled_down):
        notes = record.notes if record.scaled_down else [f"Failed helpers: {len(lost)}.", lost[0]]
        text = (root.reason or "") if failed else " ".join(filter(None, notes))
        kind, command = "failed" if failed else "scaled_down", f"outlay status {tree.session.name}"
        item = _item(tree, "", kind, text, command, int(clock.now()))
        post(tree.host, item, record.session, record.environment)


def name_flagged_files(tree: "Tree") -> None:
    """Whatever else was noted, and in the inbox too if nobody attended."""
    record = tree.record
    if not record.flagged:
        return
    names = ", ".join(record.flagged)
    text = f"Check these changed files, which other programs run by themselves: {names}"
    if text not in record.notes:
        record.notes.append(text)
        tree.emit(events.Noted(text))
        tree.save()
    if not record.attended:
        item = _item(
            tree, "", "check", text, f"outlay status {tree.session.name}", int(clock.now())
        )
        post(tree.host, item, record.session, record.environment)


def post(host: Host, item: InboxItem, session: int | None, environment: dict[str, str]) -> None:
    id_ = host.store.next_id("notice")
    item.id = name_of("notice", id_)
    host.store.put("notices", id_, session, item)
    host.notifier.tell(item, environment)


def _item(tree: "Tree", name: str, kind: str, text: str, command: str, at: int) -> InboxItem:
    return InboxItem(
        id=name,
        kind=kind,
        session=tree.session.name,
        title=tree.root.record.title,
        directory=tree.session.record.directory,
        text=clip(text, TEXT_CHARS_MAX),
        command=command,
        at=at,
    )
