"""Textual needs asyncio and the daemon needs trio, so a test's body runs in a thread."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial, wraps

import trio
from textual.events import Key

from outlay.tui.app import ChatApp
from outlay.tui.card import Card
from outlay.tui.chat import Chat, Job
from outlay.tui.prompt import Prompt
from outlay_protocol.commands import GetStatus, StartRun
from tests.support.world import DEADLINE_S


def under_asyncio(test):
    @wraps(test)
    async def in_thread(**fixtures):
        await trio.to_thread.run_sync(asyncio.run, test(**fixtures))

    return in_thread


class Rig:
    def __init__(self, world):
        self.world, self.provider = world, world.provider
        self._token = trio.lowlevel.current_trio_token()

    async def do(self, action, *arguments, **options):
        """Runs one of the world's coroutines in its own loop."""
        work = partial(action, *arguments, **options)
        return await asyncio.to_thread(trio.from_thread.run, work, trio_token=self._token)

    @asynccontextmanager
    async def chat(self, status=None, size=(80, 24), budget=None, access="ask", **prompts):
        template = StartRun(prompt="", access=access, **prompts)
        client, job = self.world.new_client(), Job(str(self.world.work), budget or {}, template)
        first = GetStatus(session=status.session) if status else job.new_session()
        app = ChatApp(Chat(client, job, await client.call(first)))
        async with app.run_test(size=size) as pilot:
            yield Seat(app, pilot)


class Seat:
    """A person at one chat."""

    def __init__(self, app, pilot):
        self.app, self.pilot, self.chat = app, pilot, app.chat
        self.card, self.prompt = app.query_one(Card), app.query_one(Prompt)

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    async def until(self, condition):
        try:
            async with asyncio.timeout(DEADLINE_S):
                while not condition():
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise AssertionError(f"it never happened:\n{self.screen}") from None

    async def sees(self, words):
        await self.until(lambda: words in self.screen)

    async def press(self, *keys):
        """All at once, as a fast typist's arrive. The pilot would rest after each."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))
        await self.pilot.pause(0)

    async def send(self, words):
        self.app.focused.insert(words)
        await self.press("enter")

    async def reads_card(self):
        await self.sees("Shift+Tab")
        self.card.hears_at = 0
