import json
import random

import msgspec
import pytest

from outlayd.providers import requests, sse
from outlayd.providers.formats import assembly
from outlayd.providers.messages import Failure, Message, Reply, ToolCall, Usage
from tests.providers import wire
from tests.providers.support import FULL, READ, USAGE, assemble, model_of, outcome_of
from tests.providers.wire import ANTHROPIC, APIS, CHAT, DONE, RESPONSES, Scripted, chunk, event

every_api = pytest.mark.parametrize("api", APIS)


def essence(reply):
    return reply.text, reply.tool_calls, reply.stop, reply.usage


@every_api
@pytest.mark.parametrize("stop", ["clean", "length", "refused"])
def test_a_stream_gives_its_text_calls_stop_and_usage(api, stop):
    scripted = Scripted(FULL.text, (READ,), USAGE, stop, "Thinking is not shown.")
    reply, shown = assemble(model_of(api), wire.render(api, scripted))
    assert essence(reply) == (FULL.text, (READ,), stop, USAGE)
    assert (reply.model, shown) == ("local/m", FULL.text)


@every_api
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_framing_does_not_matter(api, newline):
    data = b": hello\n\nretry: 5\n\ndata:\n\n".join(wire.render(api, FULL))
    data = data.replace(b"data: {", b"data:{\ndata: ").replace(b"\n", newline)
    reply = outcome_of(api, (data[at : at + 1] for at in range(len(data))))
    assert essence(reply) == (FULL.text, (READ,), "clean", USAGE)


@every_api
def test_the_last_event_needs_no_blank_line(api):
    data = b"".join(wire.render(api, FULL)).removesuffix(DONE).rstrip()
    assert outcome_of(api, [data]).usage == USAGE


@every_api
def test_a_stream_cut_at_any_byte_is_a_failure_or_the_whole_reply(api):
    data = b"".join(wire.render(api, FULL))
    failures = 0
    for end in range(len(data)):
        outcome = outcome_of(api, [data[:end]])
        if isinstance(outcome, Failure):
            failures += 1
            assert (outcome.kind, outcome.usage) == ("transient", None)
            assert "ended early" in outcome.message
        else:
            assert (outcome.text, outcome.tool_calls) == (FULL.text, (READ,))
            assert outcome.usage in (USAGE, None)
    assert failures > len(data) * 0.8


@every_api
def test_the_done_marker_alone_is_no_reply(api):
    failure = outcome_of(api, [DONE])
    assert (failure.kind, failure.usage) == ("transient", None)


@pytest.mark.parametrize(
    ("api", "error", "kind"),
    [
        (CHAT, {"error": {"message": "Sorry", "code": 502}}, "transient"),
        (CHAT, {"error": "Sorry"}, "transient"),
        (CHAT, {"object": "error", "message": "Sorry"}, "transient"),
        (CHAT, {"choices": [{"error": {"message": "Sorry", "code": 400}}]}, "permanent"),
        (
            ANTHROPIC,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Sorry"}},
            "transient",
        ),
        (
            ANTHROPIC,
            {"error": {"type": "exceed_context_size_error", "message": "Sorry"}},
            "overflow",
        ),
        (RESPONSES, {"type": "error", "code": "server_error", "message": "Sorry"}, "transient"),
        (
            RESPONSES,
            {"type": "error", "error": {"code": "insufficient_quota", "message": "Sorry"}},
            "permanent",
        ),
        (
            RESPONSES,
            {
                "type": "response.failed",
                "response": {"error": {"code": "invalid_prompt", "message": "Sorry"}},
            },
            "permanent",
        ),
    ],
)
def test_an_error_event_fails_the_call_whatever_follows(api, error, kind):
    events = wire.render(api, Scripted("Some text", (READ,)))
    failure = outcome_of(api, [*events[:3], event(error), *events[3:]])
    assert (failure.kind, failure.usage) == (kind, None)
    assert failure.message.endswith("Sorry")


def test_a_stop_reason_that_is_not_known_to_be_clean_is_a_failure_with_its_usage():
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    failure = outcome_of(CHAT, [chunk("insufficient_system_resource", usage, content="a"), DONE])
    assert (failure.kind, failure.usage) == ("transient", Usage(9, output=2))
    assert "insufficient_system_resource" in failure.message


def test_an_error_field_in_place_of_data_is_shown():
    assert outcome_of(CHAT, [b'error: {"message":"Sorry"}\n\n', DONE]).message.endswith("Sorry")


def test_a_later_stop_does_not_undo_a_cut():
    assert outcome_of(CHAT, [chunk("length", content="a"), chunk("stop"), DONE]).stop == "length"


def test_a_refusal_is_shown_and_is_not_clean():
    reply = outcome_of(CHAT, [chunk(refusal="No."), chunk("stop"), DONE])
    assert (reply.text, reply.stop) == ("No.", "refused")


def test_a_server_that_sends_only_the_finished_response_is_understood():
    reply, shown = assemble(model_of(RESPONSES), wire.render(RESPONSES, FULL)[-1:])
    assert essence(reply) == (FULL.text, (READ,), "clean", USAGE)
    assert shown == FULL.text


@every_api
def test_a_call_cut_before_its_arguments_does_not_pass_for_one_that_has_none(api):
    scripted = Scripted(calls=(ToolCall("call_x", "f", ""),), stop="length")
    assert outcome_of(api, wire.render(api, scripted)).tool_calls[0].arguments == ""


@every_api
def test_a_character_split_between_events_is_joined_and_half_of_one_is_replaced(api):
    call = ToolCall("call_x", "f", '{"a":"<>"}')
    data = b"".join(wire.render(api, Scripted("<>x<", (call,), USAGE, thinking="<", piece_chars=1)))
    reply, shown = assemble(
        model_of(api), [data.replace(b"<", rb"\ud83d").replace(b">", rb"\ude00")]
    )
    assert (reply.text, reply.tool_calls[0].arguments) == ("😀x\ufffd", '{"a":"😀"}')
    assert shown.encode()


@every_api
def test_bytes_that_are_not_utf8_are_replaced(api):
    data = b"".join(wire.render(api, Scripted("a<b", usage=USAGE))).replace(b"<", b"\xff")
    assert outcome_of(api, [data]).text == "a\ufffdb"


@every_api
@pytest.mark.parametrize(
    "data", [b"{oops", b"7", b"[" * 100_000, b'{"usage":' + b"[" * 100_000], ids=len
)
def test_an_unreadable_event_fails_the_call_as_it_may_have_held_arguments(api, data):
    events = wire.render(api, FULL)
    failure = outcome_of(api, [*events[:-3], b"data: %s\n\n" % data, *events[-3:]])
    assert (failure.kind, failure.usage) == ("transient", None)
    assert f"not valid {api}" in failure.message


@every_api
def test_a_reply_and_a_line_are_bounded(api):
    long = Scripted("x" * (assembly.REPLY_CHARS_MAX + (1 << 20)), piece_chars=1 << 20)
    assert "too large" in outcome_of(api, wire.render(api, long)).message
    assert "too large" in outcome_of(api, [b"data: ", b"x" * sse.EVENT_BYTES_MAX]).message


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
    for seed in range(100):
        dice = random.Random(seed)
        script = random_script(dice)
        data = b"".join(wire.render(api, script))
        cuts = sorted(dice.choices(range(len(data)), k=dice.randrange(40)))
        chunks = [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
        reply, shown = assemble(model_of(api), chunks)
        assert essence(reply) == (shown, script.calls, script.stop, script.usage), f"seed {seed}"
        assert shown == script.text, f"seed {seed}"


ODD = [None, True, -1, 1.5, float("nan"), 10**40, "", "\ud800", "text", [], [[]], {}, {"type": []}]


def mutated(value, dice):
    """The value, with one thing somewhere inside it replaced or removed."""
    if not (value and isinstance(value, dict | list)) or dice.random() < 0.1:
        return dice.choice(ODD)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(value[key], dice)
    return value


@every_api
def test_whatever_a_server_sends_the_outcome_can_be_stored_and_sent_back(api):
    model, kinds = model_of(api), set()
    events = [e.partition(b"data: ")[2] for e in wire.render(api, FULL) if e != DONE]
    for seed in range(1000):
        dice = random.Random(seed)
        odd = list(events)
        for at in dice.sample(range(len(odd)), 2):
            odd[at] = json.dumps(mutated(json.loads(odd[at]), dice)).encode() + b"\n\n"
        outcome = outcome_of(api, [b"data: " + data for data in odd])
        kinds.add(type(outcome))
        if isinstance(outcome, Reply):
            stored = msgspec.json.decode(msgspec.json.encode(outcome), type=Message)
            assert isinstance(json.loads(b"[%s]" % requests.encode(model, stored)), list), seed
            assert all(call.id for call in stored.tool_calls), f"seed {seed}"
    assert kinds == {Reply, Failure}
