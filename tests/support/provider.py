"""A simulated provider that keeps its own bill, and rejects the histories that a real one would.

`script` is a function, or an async one, from a `Turn` to a `Scripted` reply. It may instead answer
through `turn.exchange` and return None, and is then billed nothing.
"""

import inspect
from dataclasses import dataclass, replace
from itertools import count

import trio
from msgspec.json import encode

from outlayd.providers.messages import Reply, ToolCall, ToolResults, Usage, UserMessage
from tests.providers import wire
from tests.providers.server import Exchange, Server
from tests.providers.wire import Scripted

_call_ids = count(1)


def say(text, **more):
    return Scripted(text, **more)


def call(name, **arguments):
    return ToolCall(f"call_{next(_call_ids)}", name, encode(arguments).decode())


def use(*calls, text="", **more):
    return Scripted(text, calls, **more)


def delegate(*briefs, **arguments):
    return use(*(call("delegate", brief=brief, **arguments) for brief in briefs))


@dataclass
class Turn:
    request: wire.Request
    exchange: Exchange
    billed: int = 0

    @property
    def _since_task(self):
        messages = self.request.messages
        starts = [at for at, message in enumerate(messages) if isinstance(message, UserMessage)]
        return messages[starts[-1] :]

    @property
    def task(self):
        """The first line of the latest prompt or brief."""
        return self._since_task[0].text.partition("\n")[0]

    @property
    def step(self):
        """How many replies that task has had."""
        return sum(isinstance(message, Reply) for message in self._since_task)

    @property
    def results(self):
        last = self.request.messages[-1]
        return [result.text for result in last.results] if isinstance(last, ToolResults) else []

    @property
    def closing(self):
        return self.request.closing


class Provider:
    def __init__(self):
        self.script = lambda turn: say("done")
        self.turns = []
        self.bill = []  # a Usage for each reply
        self.rejected = []
        self.cut_off = 0  # replies that met their output cap
        self.in_flight = 0
        self._heard = trio.lowlevel.ParkingLot()

    async def start(self, nursery):
        self.url = (await Server(self._answer).start(nursery)).url
        return self

    @property
    def tokens(self):
        return sum(usage.tokens for usage in self.bill)

    def tasks(self):
        return [turn.task for turn in self.turns]

    async def until(self, condition):
        """Looks again whenever a request arrives."""
        with trio.fail_after(60):
            while not condition():
                await self._heard.park()

    async def _answer(self, exchange):
        api = wire.API_BY_PATH[exchange.path]
        try:
            turn = Turn(wire.parse(api, exchange.body), exchange)
        except wire.Rejected as why:
            self.rejected.append(str(why))
            await exchange.respond(400, {"error": {"message": str(why)}})
            return
        self.turns.append(turn)
        self._heard.unpark_all()
        self.in_flight += 1
        try:
            reply = self.script(turn)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        if reply is not None:
            reply = self._metered(turn, reply)
            self.bill.append(reply.usage)
            turn.billed = reply.usage.tokens
            await exchange.events(wire.render(api, reply))

    def _metered(self, turn, reply):
        """Four bytes make a token."""
        if turn.closing and reply.calls:
            reply = say(f"closing words of {turn.task}")
        cap = turn.request.output_cap
        written = reply.thinking + reply.text + "".join(call.arguments for call in reply.calls)
        output = -(-len(written.encode()) // 4)
        if output > cap:
            self.cut_off += 1
            reply, output = say(reply.text[: cap * 4], stop="length"), cap
        usage = reply.usage or Usage(uncached_input=-(-len(turn.exchange.body) // 4), output=output)
        return replace(reply, usage=usage, piece_chars=max(reply.piece_chars, len(written) // 8))


def fan_out(helpers, steps, **arguments):
    """The root starts helpers, and each reads a different file at every step."""

    def script(turn):
        if turn.task.startswith("part"):
            if turn.step < steps:
                return use(call("read_file", path=f"f{turn.step}.txt"), text=f"seen {turn.step}")
            return say(f"{turn.task} is done")
        if turn.step == 0:
            return delegate(*(f"part {number}" for number in range(helpers)), **arguments)
        return say(f"the answer, from {len(turn.results)} results")

    return script
