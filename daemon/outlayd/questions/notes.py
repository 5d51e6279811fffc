"""What a person should know when some work has ended, beside its answer."""

from msgspec import Struct

from outlay_protocol import events
from outlayd.events import Feed
from outlayd.store.store import Store
from outlayd.workspace.person import visible

NOTES_MAX = 20
FLAGGED_MAX = 200


class NotesRecord(Struct, omit_defaults=True):
    """Its id is its spender's. None is stored until there is something in it."""

    texts: list[str] = []
    scaled_down: bool = False  # a limit kept some of the work from being done
    flagged: list[str] = []  # files that other programs run, and that were changed unasked


def stored_notes(store: Store, spender: int) -> NotesRecord:
    return store.get("notes", spender, NotesRecord) or NotesRecord()


class Notes:
    def __init__(self, spender: int, record: NotesRecord, store: Store, feed: Feed) -> None:
        self._spender = spender
        self.record = record
        self._store = store
        self._feed = feed

    def add(self, text: str, detail: str = "", *, scaled_down: bool = False) -> None:
        """A text is noted once, with the `detail` that it first had."""
        record = self.record
        is_first_scaling_down = scaled_down and not record.scaled_down
        record.scaled_down |= scaled_down
        if len(record.texts) < NOTES_MAX or is_first_scaling_down:
            self._append(text, detail)
        self._save()

    def flag(self, path: str) -> None:
        flagged = self.record.flagged
        name = visible(path).replace("\n", "\\n") if len(flagged) < FLAGGED_MAX else "and more"
        if name not in flagged:
            flagged.append(name)
            self._save()

    def name_flagged_files(self) -> str | None:
        """The last note, for which there is always room."""
        if not self.record.flagged:
            return None
        names = ", ".join(self.record.flagged)
        text = f"Check these changed files, which other programs run by themselves: {names}"
        self._append(text, "")
        self._save()
        return text

    def _append(self, text: str, detail: str) -> None:
        if not any(note.startswith(text) for note in self.record.texts):
            self.record.texts.append(text + detail)
            self._feed.emit(events.Noted(text + detail))

    def _save(self) -> None:
        self._store.put("notes", self._spender, self._feed.session, self.record)
