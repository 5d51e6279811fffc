import re

import pytest

from outlayd.providers.formats import assembly, sse
from outlayd.providers.messages import Failure, ToolCall, Usage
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


def test_empty_deltas_do_not_hide_the_text_of_the_finished_response():
    empty = event({"type": "response.output_text.delta", "delta": ""})
    assert outcome_of(RESPONSES, [empty, wire.render(RESPONSES, FULL)[-1]]).text == FULL.text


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
    data = data.replace(b"<", rb"\ud83d").replace(b">", rb"\ude00")
    reply, shown = assemble(model_of(api), data.splitlines(keepends=True))
    assert (reply.text, reply.tool_calls[0].arguments) == ("😀x\ufffd", '{"a":"😀"}')
    assert shown == "😀x"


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


def test_an_event_is_too_large_even_if_it_comes_whole_and_the_text_before_it_is_shown(monkeypatch):
    monkeypatch.setattr(sse, "EVENT_BYTES_MAX", 200)
    data = chunk(content="a") + chunk("stop", content="x" * 200) + DONE
    failure, shown = assemble(model_of(CHAT), [data])
    assert (failure.message, shown) == ("local/m: the reply is too large", "a")


def test_what_follows_the_end_of_a_reply_cannot_spoil_it(monkeypatch):
    monkeypatch.setattr(sse, "EVENT_BYTES_MAX", 200)
    assert outcome_of(CHAT, [chunk("stop", content="a") + DONE + b"x" * 201] * 2).text == "a"


@pytest.mark.parametrize(
    ("api", "data"),
    [
        (CHAT, chunk("stop", content="x" * 3000).rstrip()),
        (RESPONSES, wire.render(RESPONSES, Scripted(calls=(ToolCall("a", "f", "x" * 3000),)))[-1]),
    ],
    ids=["with no blank line", "with an item that was not announced"],
)
def test_the_last_event_counts_towards_the_size_of_a_reply(api, data, monkeypatch):
    monkeypatch.setattr(assembly, "REPLY_CHARS_MAX", 2999)
    assert outcome_of(api, [data]).message == "local/m: the reply is too large"


@every_api
def test_a_reply_that_nests_too_deeply_to_be_sent_back_is_a_failure(api):
    def outcome(depth):
        deep = b'"extra_content":%s1%s,' % (b"[" * depth, b"]" * depth)
        data = b"".join(wire.render(api, FULL))
        return outcome_of(api, [re.sub(rb'(?="(call_)?id":"call_read")', deep, data)])

    assert outcome(50).tool_calls == (READ,)
    assert outcome(500) == Failure("transient", "local/m: the reply nests too deeply", USAGE)
