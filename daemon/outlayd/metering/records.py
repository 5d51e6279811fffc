"""What is stored of a spender, beside its accounts and its calls."""

from msgspec import Struct

from outlay_protocol.status import Raise
from outlayd.store.store import Store


class SpenderRecord(Struct, omit_defaults=True):
    """None is stored until there is something in it."""

    pauses: list[int] = []  # its questions' ids, the latest last
    raises: list[Raise] = []
    failures: dict[int, str] = {}  # by payer: why its last call failed, if it did


def stored_spender(store: Store, id_: int) -> SpenderRecord:
    return store.get("spenders", id_, SpenderRecord) or SpenderRecord()
