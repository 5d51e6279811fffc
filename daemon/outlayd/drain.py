"""The daemon's shutdown, as the rest of it sees it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


class Drain:
    """Once it has begun, no write or command starts. Those under way get a time to finish."""

    def __init__(self) -> None:
        self.begun = trio.Event()
        self.is_restart = False
        self._effects: set[trio.CancelScope] = set()

    def begin(self, *, restarting: bool) -> None:
        self.is_restart |= restarting
        self.begun.set()

    @property
    def has_effects(self) -> bool:
        """Whether a write or a command is under way."""
        return bool(self._effects)

    @asynccontextmanager
    async def effect(self) -> AsyncIterator[None]:
        """Round a write or a command. The block is left early if the drain cuts it short."""
        if self.begun.is_set():
            await trio.sleep_forever()
        with trio.CancelScope() as scope:
            self._effects.add(scope)
            try:
                yield
            finally:
                self._effects.remove(scope)

    def cut_effects_short(self, after_s: float) -> None:
        for scope in self._effects:
            scope.relative_deadline = after_s
