"""The person whose machine it is, as tools see them."""

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

_SUMMARY_CHARACTERS_MAX = 100


class Question(Struct, frozen=True, omit_defaults=True):
    kind: str  # what "always for this session" remembers
    summary: str  # one line
    detail: str  # the whole command, or the diff that would be made
    lasts: bool = False  # "allow" is for the session too

    @classmethod
    def of(cls, kind: str, summary: str, detail: str, *, lasts: bool = False) -> "Question":
        """One that is safe to show, whoever wrote its text."""
        line = visible(" ".join(summary.strip().replace("\n", " ⏎ ").split()))
        if len(line) > _SUMMARY_CHARACTERS_MAX:
            line = line[: _SUMMARY_CHARACTERS_MAX - 1] + "…"
        return cls(visible(kind), line, visible(detail), lasts)


class Person(Protocol):
    @property
    def attends(self) -> bool:
        """Whether anyone is there to answer."""

    @property
    def allowed_kinds(self) -> Collection[str]:
        """The kinds of question that they have allowed for the whole session."""

    async def allows(self, question: Question) -> bool:
        """Waits for the answer. With nobody there it is no, and a note says so."""

    def note(self, text: str) -> None:
        """Something to read when the work has ended."""

    def flag(self, path: str) -> None:
        """Name at the end a file that was changed unasked, and that other programs run."""


def visible(text: str) -> str:
    """Spell out control characters, which could hide part of what a person approves."""
    hiding = (c for c in set(text) if not c.isprintable() and c not in "\n\t")
    return text.translate({ord(c): ascii(c)[1:-1] for c in hiding})
