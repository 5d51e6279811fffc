import json
import random

import msgspec
import pytest

from outlayd.providers import requests, sse
from outlayd.providers.formats import assembly
from outlayd.providers.messages import Failure, Message, Reply, ToolCall, Usage
from outlayd.providers.prices import Price
from tests.providers import wire
from tests.providers.support import FULL, READ, USAGE, assemble, model_of, outcome_of
from tests.providers.wire import ANTHROPIC, APIS, CHAT, RESPONSES, Scripted, event

every_api = pytest.mark.parametrize("api", APIS)
DONE = b"data: [DONE]\n\n"


def chunk(finish=None, usage=None, **delta):
    return event({"choices": [{"delta": delta, "finish_reason": finish}], "usage": usage})


def chat_usage(**usage):
    return outcome_of(CHAT, [chunk("stop", usage, content="Hi"), DONE]).usage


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
def test_cached_input_is_billed_once_in_every_shape(api):
    usage = Usage(uncached_input=2000, cache_read=8000, output=500)
    reply = outcome_of(api, wire.render(api, Scripted("Hi", usage=usage)))
    price = Price.flat(3 * 10**9, 15 * 10**9, cache_read=3 * 10**8)
    assert price.cost_nanos(reply.usage, 0) == 15_900_000


@pytest.mark.parametrize(("completion", "total"), [(1000, 1100), (200, 1100), (200, None)])
def test_reasoning_is_output_whether_or_not_the_server_counts_it_so(completion, total):
    details = {"reasoning_tokens": 800}
    assert chat_usage(
        prompt_tokens=100,
        completion_tokens=completion,
        total_tokens=total,
        completion_tokens_details=details,
    ) == Usage(100, output=1000)


def test_running_totals_are_booked_once_and_a_missing_input_erases_nothing():
    for last in ({}, {"prompt_tokens": 0}, {"prompt_tokens": None}, {"prompt_tokens": 50}):
        events = [
            chunk(None, {"prompt_tokens": 50, "completion_tokens": 1}, content="a"),
            chunk(None, {"prompt_tokens": 50, "completion_tokens": 4}, content="b"),
            chunk("stop", {"completion_tokens": 99, **last}),
        ]
        assert outcome_of(CHAT, events).usage == Usage(50, output=99)


@pytest.mark.parametrize("again", [{}, {"input_tokens": 0}, {"input_tokens": 50}])
def test_anthropic_running_totals_are_booked_once(again):
    events = wire.render(ANTHROPIC, Scripted("Hi", usage=Usage(50, output=4)))
    last = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 99, **again}}
    events.insert(-1, event(last))
    assert outcome_of(ANTHROPIC, events).usage == Usage(50, output=99)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt_cache_hit_tokens": 60}, Usage(40, 60, 0, 5)),
        ({"prompt_tokens_details": {"created_cache_tokens": 30}}, Usage(70, 0, 30, 5)),
        (
            {"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}},
            Usage(0, 90, 10, 5),
        ),
        ({"prompt_tokens_details": None, "completion_tokens": 5.0}, Usage(100, 0, 0, 5)),
    ],
)
def test_cache_counts_never_overlap(fields, expected):
    assert chat_usage(**{"prompt_tokens": 100, "completion_tokens": 5} | fields) == expected


@pytest.mark.parametrize("bad", [-1, 0, "7", 1.5, True, [], 10**30, None])
@pytest.mark.parametrize("field", ["prompt_tokens", "completion_tokens"])
def test_usage_that_cannot_be_true_is_no_usage(field, bad):
    assert chat_usage(**{"prompt_tokens": 100, "completion_tokens": 5, field: bad}) is None


@every_api
@pytest.mark.parametrize("usage", [None, Usage()])
def test_a_server_that_reports_no_usage_still_gives_a_reply(api, usage):
    reply = outcome_of(api, wire.render(api, Scripted("Hi", usage=usage)))
    assert essence(reply) == ("Hi", (), "clean", None)


def test_a_running_total_is_not_the_bill_of_a_cut_stream():
    running = chunk(None, {"prompt_tokens": 50, "completion_tokens": 1}, content="a")
    assert outcome_of(CHAT, [running]).usage is None
    assert outcome_of(CHAT, [running, chunk("stop")]).usage is None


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


def test_a_later_stop_does_not_undo_a_cut():
    assert outcome_of(CHAT, [chunk("length", content="a"), chunk("stop"), DONE]).stop == "length"


def test_a_refusal_is_shown_and_is_not_clean():
    reply = outcome_of(CHAT, [chunk(refusal="No."), chunk("stop"), DONE])
    assert (reply.text, reply.stop) == ("No.", "refused")


def test_a_server_that_sends_only_the_finished_response_is_understood():
    reply, shown = assemble(model_of(RESPONSES), wire.render(RESPONSES, FULL)[-1:])
    assert essence(reply) == (FULL.text, (READ,), "clean", USAGE)
    assert shown == FULL.text


def part(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


A, B = '{"n":1}', '{"n":{"m":2}}'
WAYS_TO_SEND_TWO_CALLS = {
    "interleaved": [
        part(0, "a", "f"),
        part(1, "b", "g"),
        part(1, arguments=B),
        part(0, arguments=A),
    ],
    "no index": [part(None, "a", "f", A[:3]), part(arguments=A[3:]), part(None, "b", "g", B)],
    "no index, by id": [part(None, "a", "f"), part(None, "b", "g", B), part(None, "a", None, A)],
    "no index or id": [part(name="f", arguments=A), part(name="g", arguments=B)],
    "always index 0": [part(0, "a", "f", A), part(0, "b", "g", B[:5]), part(0, arguments=B[5:])],
    "one id for all": [part(0, "a", "f", A), part(1, "a", "g", B)],
    "from index 1": [part(1, "a", "f", A), part(2, "b", "g", B)],
    "index per fragment": [part(0, "a", "f"), part(1, arguments=A), part(2, "b", "g", B)],
    "id and name repeated": [
        part(0, "a", "f", A),
        part(1, "b", "g", B[:5]),
        part(1, "b", "g", B[5:]),
    ],
    "id per fragment": [part(0, "a", "f", A[:3]), part(0, "x", "", A[3:]), part(1, "b", "g", B)],
    "name last": [part(0, "a", None, A), part(0, name="f"), part(1, "b", "g", B)],
    "sent again": [part(0, "a", "f", A), part(0, "a", "f", A), part(1, "b", "g", B)],
    "placeholder first": [part(0, "a", "f", "{}"), part(0, arguments=A), part(1, "b", "g", B)],
    "parsed arguments": [part(0, "a", "f", json.loads(A)), part(1, "b", "g", json.loads(B))],
    "empty trailer": [part(0, "a", "f", A), part(1, "b", "g", B), part(2, "", "", "")],
}


def calls_from(parts):
    return outcome_of(CHAT, [*(chunk(tool_calls=[p]) for p in parts), chunk("stop")]).tool_calls


@pytest.mark.parametrize("way", WAYS_TO_SEND_TWO_CALLS)
def test_calls_survive_the_ways_servers_key_and_split_them(way):
    calls = calls_from(WAYS_TO_SEND_TWO_CALLS[way])
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("g", B)]
    assert len({call.id for call in calls} - {""}) == 2


def test_a_name_in_pieces_is_joined():
    parts = [part(0, "a", "read_"), part(0, name="file"), part(0, arguments=A)]
    assert calls_from(parts) == (ToolCall("a", "read_file", A),)


@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
def test_the_same_tool_twice_at_one_index_is_two_calls(ids):
    assert [call.arguments for call in calls_from([part(0, id, "f", A) for id in ids])] == [A, A]


def test_two_objects_in_one_calls_arguments_are_not_taken_for_the_second():
    assert calls_from([part(0, "a", "f", A), part(0, arguments=B)])[0].arguments == A + B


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
