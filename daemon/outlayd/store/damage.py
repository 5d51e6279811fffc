"""A damaged database.

Looking for damage at every start would mean reading all history. So the daemon exits at the first
that it meets, and leaves a mark. While the mark is there, a start checks the whole file first.
"""

from contextlib import suppress
from pathlib import Path

import apsw

from outlay_protocol.errors import Refusal

SIGNS = (apsw.CorruptError, apsw.NotADBError)


def found(error: BaseException, path: Path) -> Refusal | None:
    """If that is what the error shows."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (found(inner, path) for inner in error.exceptions)), None)
    if not isinstance(error, SIGNS):
        return None
    with suppress(OSError):
        _mark(path).touch()
    return Refusal("storage", f"{path} is damaged ({error}); restore it or move it aside")


def check_if_marked(database: apsw.Connection, path: Path) -> None:
    if _mark(path).exists():
        if database.pragma("integrity_check", 1) != "ok":
            raise apsw.CorruptError("it fails SQLite's integrity check")
        _mark(path).unlink()


def _mark(path: Path) -> Path:
    return path.with_suffix(".damaged")
