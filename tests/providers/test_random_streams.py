"""Seeded properties of stream assembly. OUTLAY_FUZZ_ROUNDS multiplies the number of seeds."""

import json
import os
import random
import tracemalloc
from dataclasses import replace

import pytest

from outlayd.providers.formats import FORMATS, assembly, sse
from outlayd.providers.messages import Failure, Reply, ToolCall, Usage
from tests.fuzz.mutations import damaged, mutated, split
from tests.fuzz.streams import check_usable
from tests.providers import wire
from tests.providers.support import FULL, assemble, model_of, outcome_of
from tests.providers.wire import ANTHROPIC, APIS, CHAT, DONE, RESPONSES, Scripted, chunk, event

every_api = pytest.mark.parametrize("api", APIS)
ROUNDS = int(os.environ.get("OUTLAY_FUZZ_ROUNDS", "1"))


def random_script(dice):
    def text():
        return "".join(dice.choices('ab {}"\\\n\r:é😀\u2028', k=dice.randrange(30)))

    calls = tuple(
        ToolCall(f"call_x{n}", dice.choice("fg"), json.dumps({text(): {"b": text()}, "c": {}}))
        for n in range(dice.randrange(4))
    )
    usage = Usage(*(dice.randrange(1, 9999) for _ in range(4)))
    stop = dice.choice(["clean", "length", "refused"])
    return Scripted(text(), calls, usage, stop, text(), dice.randrange(1, 20))


@every_api
def test_random_replies_survive_random_chunking(api):
    for seed in range(100 * ROUNDS):
        dice = random.Random(seed)
        script = random_script(dice)
        data = b"".join(wire.render(api, script))
        reply, shown = assemble(model_of(api), split(data, dice))
        got = (reply.text, reply.tool_calls, reply.stop, reply.usage)
        assert got == (shown, script.calls, script.stop, script.usage), f"seed {seed}"
        assert shown == script.text, f"seed {seed}"


@every_api
def test_whatever_a_server_sends_the_outcome_can_be_stored_and_sent_back(api):
    model, kinds = model_of(api), set()
    events = [e.partition(b"data: ")[2] for e in wire.render(api, FULL) if e != DONE]
    for seed in range(1000 * ROUNDS):
        print("seed", seed)
        dice = random.Random(seed)
        odd = list(events)
        for at in dice.sample(range(len(odd)), 2):
            odd[at] = json.dumps(mutated(json.loads(odd[at]), dice)).encode() + b"\n\n"
        outcome = outcome_of(api, [b"data: " + data for data in odd])
        kinds.add(type(outcome))
        if isinstance(outcome, Reply):
            check_usable(model, outcome)
    assert kinds == {Reply, Failure}


@every_api
def test_arbitrary_bytes_in_arbitrary_pieces_never_raise_or_pass_the_limits(api, monkeypatch):
    monkeypatch.setattr(assembly, "REPLY_CHARS_MAX", 4000)
    monkeypatch.setattr(sse, "EVENT_BYTES_MAX", 2000)
    model, kinds = model_of(api), set()
    for seed in range(500 * ROUNDS):
        print("seed", seed)
        dice = random.Random(seed)
        text = "word " * dice.choice([0, 5, 5, 2000])
        data = b"".join(wire.render(api, replace(random_script(dice), text=text, piece_chars=500)))
        data = damaged(data, dice) if seed % 10 else dice.randbytes(3000)
        outcome = outcome_of(api, split(data, dice))
        kinds.add(type(outcome))
        if isinstance(outcome, Reply):
            check_usable(model, outcome)
            kept = outcome.text + "".join(call.arguments for call in outcome.tool_calls)
            assert len(kept) <= assembly.REPLY_CHARS_MAX
    assert kinds == {Reply, Failure}


@every_api
def test_an_error_of_any_depth_is_a_failure(api):
    for depth in range(800, 1100):
        error = b'{"message":%s}' % (b"[" * depth + b"]" * depth)
        assert isinstance(outcome_of(api, [b'data: {"error":%s}\n\n' % error]), Failure)


def fragment(**fields):
    return chunk(tool_calls=[fields])


BULK = "x" * 20_000
ENDLESS = {
    "text": (CHAT, lambda n: chunk(content="many words " * 9)),
    "new indexes": (CHAT, lambda n: fragment(index=n, id="a")),
    "late ids": (
        CHAT,
        lambda n: fragment(index=n, function={"name": "f"}) + fragment(index=n, id=BULK),
    ),
    "late signatures": (CHAT, lambda n: fragment(index=n, id=n) + fragment(extra_content=BULK)),
    "detail fields": (
        CHAT,
        lambda n: chunk(reasoning_details=[{"type": "reasoning.text", f"k{n}": "v"}]),
    ),
    "blocks": (
        ANTHROPIC,
        lambda n: event(
            {"type": "content_block_start", "index": n, "content_block": {"type": "text"}}
        ),
    ),
    "empty text": (
        RESPONSES,
        lambda n: event({"type": "response.output_text.delta", "delta": ""}) * 8,
    ),
    "items": (RESPONSES, lambda n: event({"type": "response.output_item.done", "item": {"id": n}})),
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_an_endless_stream_takes_bounded_memory(kind, monkeypatch):
    monkeypatch.setattr(assembly, "REPLY_CHARS_MAX", 20_000)
    api, events = ENDLESS[kind]
    stream = FORMATS[api].stream(model_of(api), b"")
    tracemalloc.start()
    try:
        for number in range(3000):
            stream.feed(events(number))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 120_000
