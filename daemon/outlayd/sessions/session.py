"""One conversation with a person. It is in memory only while something refers to it."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from outlay_protocol.commands import StartRun
from outlay_protocol.status import TreeState
from outlayd import clock
from outlayd.agent.tree import Tree
from outlayd.budget.accounts import Account, Pool
from outlayd.events import Feed
from outlayd.store.store import Store

REMEMBERED = ("agent", "preset", "model", "helper_model")


class SessionRecord(Struct, kw_only=True, omit_defaults=True):
    id: int
    stage: Literal["unlisted", "listed", "deleted"] = "unlisted"  # until it has had a prompt
    directory: str
    title: str
    account: int
    pool: int
    updated_at: int
    last_tree: int | None = None  # not one that was stopped in the queue
    # What the person chose for an earlier prompt holds for later ones.
    agent: str | None = None
    preset: str | None = None
    model: str | None = None
    helper_model: str | None = None
    always: list[str] = []  # kinds of approval that are no longer asked
    prompt_ends: list[tuple[int, int]] = []  # the entries and the events after each prompt


class Session:
    """It is the only writer of its record, and saves each change."""

    def __init__(
        self, record: SessionRecord, account: Account, pool: Pool, feed: Feed, store: Store
    ) -> None:
        self.record = record
        self.name = feed.name
        self.account = account
        self.pool = pool
        self.feed = feed
        self.trees: list[Tree] = []  # the live one, then those queued behind it
        self._store = store

    def live_tree(self, id_: int | None = None) -> Tree | None:
        """The one with this id, or else the first."""
        return next((tree for tree in self.trees if id_ in (None, tree.record.id)), None)

    def state_of(self, tree: Tree) -> TreeState:
        ending = tree.root.record.ending
        if ending and tree not in self.trees:
            return ending.state
        # A queued tree waits for whatever the live one waits for.
        return "paused" if self.trees[0].is_paused else "running"

    async def until_resumed(self) -> None:
        """Just after a restart, a stored pause has no steps until its runs have asked again."""
        if self.trees and self.trees[0].spender.pauses.current:
            await self.trees[0].resumed.wait()

    @property
    def allowed_kinds(self) -> Collection[str]:
        return self.record.always

    def allow_kind(self, kind: str) -> None:
        self.record.always.append(kind)
        self.save()

    def choose_preset(self, name: str | None) -> None:
        self.record.preset = name or self.record.preset
        self.save()

    def take_prompt(self, command: StartRun, title: str, tree: int) -> None:
        """Call it before the tree joins the queue."""
        record = self.record
        for field in REMEMBERED:
            if command.agent or getattr(command, field):
                setattr(record, field, getattr(command, field))
        if record.stage == "unlisted":
            record.stage = "listed"
            record.title = title
        if not self.trees:
            record.last_tree = tree
        self.save()

    def give_turn_to(self, tree: Tree) -> None:
        if self.record.last_tree != tree.record.id:
            self.record.last_tree = tree.record.id
            self.save()

    def mark_prompt_end(self, entries: int, events: int) -> None:
        """A fork can be made here."""
        self.record.prompt_ends.append((entries, events))
        self.save()

    def mark_deleted(self) -> None:
        self.record.stage = "deleted"
        self.record.title = ""
        self.record.directory = ""
        self.record.always = []
        self.save()

    def save(self) -> None:
        record = self.record
        record.updated_at = int(clock.now())
        self._store.put("sessions", record.id, record.account, record)
        if record.stage == "listed":
            self._store.touch_session(record.id, record.directory)
        self._store.writer.after_commit(self._wake_clients)

    def _wake_clients(self) -> None:
        """As a method of the session, this also keeps it in memory until its record is on disk."""
        self.feed.wake()
