"""What a person should know of, across sessions.

A notice is stored until it is dismissed. An item that waits for an answer is not stored here: it is
read from the live work that waits.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from outlay_protocol.status import InboxItem
from outlayd import clock
from outlayd.ids import name_of
from outlayd.questions.notifier import Notifier
from outlayd.store.store import Store
from outlayd.text import clip

TEXT_CHARS_MAX = 1000


class Inbox:
    def __init__(self, store: Store, notifier: Notifier) -> None:
        self._store = store
        self.notifier = notifier

    def new_notice_id(self) -> int:
        return self._store.next_id("notice")

    def post(self, id_: int, session: int | None, item: InboxItem) -> None:
        self._store.put("notices", id_, session, item)

    def notices(self, most: int) -> tuple[list[InboxItem], int]:
        """The latest ones, and how many older ones there are."""
        latest = self._store.all("notices", InboxItem, latest=most)
        return latest, self._store.count("notices") - len(latest)

    def dismiss_through(self, id_: int) -> None:
        self._store.remove_through("notices", id_)


@dataclass(frozen=True)
class Sender:
    """One piece of work's way to the inbox. Its fields say where its items come from."""

    inbox: Inbox
    session: int | None  # a schedule that could not start has none
    title: str
    directory: str
    environment: Mapping[str, str]  # for `notify_command`

    def item(self, name: str, kind: str, text: str, command: str, at: int) -> InboxItem:
        return InboxItem(
            id=name,
            kind=kind,
            session=None if self.session is None else name_of("session", self.session),
            title=self.title,
            directory=self.directory,
            text=clip(text, TEXT_CHARS_MAX),
            command=command,
            at=at,
        )

    def notify(self, item: InboxItem) -> None:
        self.inbox.notifier.tell(item, self.environment)

    def post_notice(self, kind: str, text: str, command: str) -> None:
        id_ = self.inbox.new_notice_id()
        item = self.item(name_of("notice", id_), kind, text, command, int(clock.now()))
        self.inbox.post(id_, self.session, item)
        self.notify(item)
