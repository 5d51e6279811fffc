"""What a script asked of its host, and what it was told. A script is a function of its journal."""

from typing import NamedTuple

from msgspec import Raw, Struct

CALLS_MAX = 50_000
JOURNAL_BYTES_MAX = 64 * 2**20


class HostCall(NamedTuple):
    number: int  # counts the script's calls
    name: str
    arguments: str  # a JSON object
    mark: int  # a checksum of the arguments, by which a replay knows that it took the same path


class Settled(Struct, tag="settled", omit_defaults=True):
    """A host call's outcome. Entries are stored, and replayed, in the order of completion."""

    index: int  # which call of the reply is the script
    number: int
    mark: int
    value: Raw = Raw(b"null")
    error: str | None = None
    exhausted: bool = False  # the error is a limit's
    seen: tuple[str, str] | None = None


class Ended(NamedTuple):
    """`text` is the result, or with `failed` the error."""

    text: str
    failed: bool = False
    exhausted: bool = False
