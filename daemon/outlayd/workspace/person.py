"""The person whose machine it is, as tools see them."""

from typing import Protocol

from msgspec import Struct

_SUMMARY_CHARACTERS_MAX = 100


class Question(Struct, frozen=True):
    kind: str  # what "always for this session" remembers
    summary: str  # one line
    detail: str  # the whole command, or the diff that would be made

    @classmethod
    def of(cls, kind: str, summary: str, detail: str) -> "Question":
        """One that is safe to show, whoever wrote its text."""
        line = visible(" ".join(summary.strip().replace("\n", " ⏎ ").split()))
        if len(line) > _SUMMARY_CHARACTERS_MAX:
            line = line[: _SUMMARY_CHARACTERS_MAX - 1] + "…"
        return cls(kind, line, visible(detail))


class Person(Protocol):
    @property
    def attends(self) -> bool:
        """Whether anyone is there to answer."""

    async def allows(self, question: Question) -> bool:
        """Waits for the answer. With nobody there it is no, and a note says so."""

    def note(self, text: str) -> None:
        """Something to read when the work has ended."""


def visible(text: str) -> str:
    """Spell out control characters, which could hide part of what a person approves."""
    hiding = (c for c in set(text) if not c.isprintable() and c not in "\n\t")
    return text.translate({ord(c): ascii(c)[1:-1] for c in hiding})
