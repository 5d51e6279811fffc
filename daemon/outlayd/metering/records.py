"""What is stored of a spender, beside its accounts and its calls."""

from msgspec import Struct

from outlay_protocol.status import Raise
from outlayd.store.store import Store


class SpenderRecord(Struct, omit_defaults=True):
    """None is stored until there is something in it."""

    pauses: list[int] = []  # its questions' ids, the latest last
    raises: list[Raise] = []
    failures: dict[int, str] = {}  # by live payer: why its last call failed, if it did


def stored_spender(store: Store, id_: int) -> SpenderRecord:
    return store.get("spenders", id_, SpenderRecord) or SpenderRecord()


class Recorder:
    """A live spender's record. It saves each change."""

    def __init__(self, id_: int, session: int, store: Store) -> None:
        self._id = id_
        self._session = session
        self._store = store
        self.record = stored_spender(store, id_)

    def add_pause(self, question: int) -> None:
        self.record.pauses.append(question)
        self._save()

    def add_raises(self, raises: list[Raise]) -> None:
        self.record.raises += raises
        self._save()

    def remember_failure(self, payer: int, message: str) -> None:
        self.record.failures[payer] = message
        self._save()

    def forget_failure(self, payer: int) -> None:
        if payer in self.record.failures:
            del self.record.failures[payer]
            self._save()

    def _save(self) -> None:
        self._store.put("spenders", self._id, self._session, self.record)
