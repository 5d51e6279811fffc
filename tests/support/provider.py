"""A simulated provider that keeps its own bill, and rejects the histories that a real one would.

`script` is a function, or an async one, from a `Turn` to a `Scripted` reply. It may instead answer
through `turn.exchange` and return None, and is then billed nothing.

`meter` says what a reply is billed. The usual one is mild. `HostileMeter` bills all that the
promise in docs/budgets.md lets a provider bill.
"""

import inspect
from dataclasses import dataclass, field, replace
from itertools import count, groupby

import trio
from msgspec.json import decode, encode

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
    usage: Usage = field(default_factory=Usage)  # what it was billed, once it is answered

    @property
    def billed(self):
        return self.usage.tokens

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


async def reply_of(script, turn):
    reply = script(turn)
    return await reply if inspect.isawaitable(reply) else reply


def _written_bytes(reply):
    arguments = "".join(call.arguments for call in reply.calls)
    return len((reply.thinking + reply.text + arguments).encode())


class MildMeter:
    """Four bytes make a token, unless the script gave a usage."""

    token_bytes = 4

    def billed(self, turn, reply):
        output = -(-_written_bytes(reply) // self.token_bytes)
        if reply.stop == "length":
            output = turn.request.output_cap
        uncached = -(-len(turn.exchange.body) // self.token_bytes)
        return replace(reply, usage=reply.usage or Usage(uncached_input=uncached, output=output))


class HostileMeter:
    """The dearest provider that keeps to the conditions of the promise.

    - Every reply is padded to fill its output cap, at a token for each byte.
    - A first request costs the hidden prompt, and a token for each byte of its body.
    - A request that extends an answered one costs all that was billed for that one, its reply
      included, and a token for each byte that is new.
    - Nothing is read from the cache. All input is written to it, which is the dearest rate.
    """

    token_bytes = 1

    def __init__(self, hidden_tokens):
        self._hidden_tokens = hidden_tokens
        self._answered = {}  # by `_identity`: the tokens billed, and the body's length

    def billed(self, turn, reply):
        output = turn.request.output_cap
        if wire.API_BY_PATH[turn.exchange.path] == wire.RESPONSES and reply.stop == "clean":
            output -= 1  # in this format, a reply that reaches its cap is taken to be cut off
        fields = decode(turn.exchange.body)
        items = fields.get("messages") or fields["input"]
        usage = Usage(cache_write=self.input_tokens(turn, items), output=output)
        self._answered[_identity(turn, items)] = (usage.tokens, len(turn.exchange.body))
        padding = "." * (output - _written_bytes(reply))
        return replace(reply, text=reply.text + padding, usage=usage)

    def input_tokens(self, turn, items):
        body_bytes = len(turn.exchange.body)
        for start, reply_bytes in reversed(list(_replies(items))):
            if answered := self._answered.get(_identity(turn, items[:start])):
                counted_tokens, counted_bytes = answered
                return counted_tokens + body_bytes - counted_bytes - reply_bytes
        return self._hidden_tokens + body_bytes


def _identity(turn, items):
    """What a request has in common with the start of every request that extends it."""
    return encode([turn.request.model, turn.request.system, turn.request.tools, items])


def _replies(items):
    """Where each reply starts among a request's items, and its bytes, commas included."""

    def is_reply(item):
        return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")

    start = 0
    for replied, group in groupby(items, is_reply):
        sizes = [len(encode(item)) + 1 for item in group]
        if replied:
            yield start, sum(sizes)
        start += len(sizes)


class Provider:
    def __init__(self):
        self.script = lambda turn: say("done")
        self.meter = MildMeter()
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
            reply = await reply_of(self.script, turn)
        finally:
            self.in_flight -= 1
        if reply is not None:
            reply = self._metered(turn, reply)
            self.bill.append(reply.usage)
            turn.usage = reply.usage
            await exchange.events(wire.render(api, reply))

    def _metered(self, turn, reply):
        if turn.closing and reply.calls:
            reply = say(f"closing words of {turn.task}")
        cap_bytes = turn.request.output_cap * self.meter.token_bytes
        if _written_bytes(reply) > cap_bytes:
            self.cut_off += 1
            reply = say(reply.text[:cap_bytes], stop="length")
        reply = self.meter.billed(turn, reply)
        return replace(reply, piece_chars=max(reply.piece_chars, _written_bytes(reply) // 8))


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
