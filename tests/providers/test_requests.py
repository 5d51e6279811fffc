import itertools
import json

import msgspec
import pytest
from msgspec import structs

from outlayd.providers import requests
from outlayd.providers.catalog import BUILT_IN, dialect_of
from outlayd.providers.messages import (
    Message,
    Prefix,
    Reply,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from tests.providers import wire
from tests.providers.sdk_types import check_request
from tests.providers.support import FULL, READ, USAGE, assemble, body_of, model_of, outcome_of
from tests.providers.wire import ANTHROPIC, APIS, CHAT, RESPONSES, Scripted

every_api = pytest.mark.parametrize("api", APIS)
HELLO = UserMessage("Hello.")


def built_in(name, api=None):
    api = api or BUILT_IN[name.partition("/")[0]].api
    return model_of(api, name=name, dialect=dialect_of(name, api, ""))


def reply_of(model, scripted):
    """As it is after a restart: streamed, stored and loaded."""
    reply = assemble(model, wire.render(model.api, scripted))[0]
    return msgspec.json.decode(msgspec.json.encode(reply), type=Message)


def answer(reply, text="ok", note=""):
    return ToolResults(tuple(ToolResult(call.id, text) for call in reply.tool_calls), note)


def conversation(model):
    first = reply_of(model, FULL)
    calls = (ToolCall("call_a", "read_file", '{"path": "a"}'), ToolCall("call_b", "budget", ""))
    second = reply_of(model, Scripted(calls=calls, usage=USAGE))
    return [
        UserMessage("Read it.", note="Limits: 1m tokens."),
        first,
        answer(first, note="900k left."),
        second,
        ToolResults((ToolResult("call_a", "no such file", True), ToolResult("call_b", ""))),
        UserMessage("Never mind."),
        UserMessage(""),
        reply_of(model, Scripted(usage=USAGE)),
        UserMessage("Well?"),
        reply_of(model, Scripted("Done.", usage=USAGE, thinking="Enough.")),
        UserMessage("Thanks."),
    ]


def valid(model, messages, **options):
    body = body_of(model, messages, **options)
    check_request(model.api, body)
    return wire.parse(model.api, body)


@pytest.mark.parametrize("closing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        *map(model_of, APIS),
        built_in("anthropic/m"),
        built_in("openai/m"),
        built_in("openai/m", CHAT),
    ],
    ids=lambda model: f"{model.name}-{model.api}",
)
def test_a_request_fits_the_vendors_types_and_says_what_was_meant(model, closing):
    request = valid(model, conversation(model), cap=777, closing=closing)
    assert (request.model, request.system, request.tools) == ("m", "Be brief.", ["read_file"])
    assert (request.output_cap, request.closing) == (777, closing)
    assert request.messages[:3] == [
        UserMessage("Read it.\n\nLimits: 1m tokens."),
        Reply("", FULL.text, (READ,)),
        ToolResults((ToolResult(READ.id, "ok\n\n900k left."),)),
    ]
    assert len(request.messages) == len(conversation(model)) - 1  # all but the empty reply


@every_api
def test_the_type_check_notices_a_wrong_request(api):
    body = body_of(model_of(api), [HELLO])
    for wrong in (body.replace(b'"role"', b'"part"'), body.replace(b"true", b"[]")):
        with pytest.raises(AssertionError):
            check_request(api, wrong)


@every_api
def test_each_request_extends_the_one_before(api):
    model = model_of(api)
    messages = conversation(model)
    bodies = [
        body_of(model, messages[:count], cap=count * 100, closing=count % 2 == 0)
        for count in range(1, len(messages) + 1)
    ]
    for before, after in itertools.pairwise(bodies):
        assert after.startswith(before[: before.rindex(b'],"max_')])


@every_api
def test_siblings_share_every_byte_before_their_briefs(api):
    one, other = (body_of(model_of(api), [UserMessage(brief)]) for brief in ("ONE", "TWO"))
    shared = one[: one.index(b"ONE")]
    assert other.startswith(shared)
    assert b"Be brief." in shared and b"Read a file." in shared


@pytest.mark.parametrize(("source", "target"), list(itertools.product(APIS, APIS)))
def test_a_conversation_can_move_to_another_model(source, target):
    messages = conversation(model_of(source, name="first/m"))
    model = model_of(target)
    assert valid(model, messages).messages[1] == Reply("", FULL.text, (READ,))
    body = body_of(model, messages)
    assert b"signed:" not in body and FULL.thinking.encode() not in body


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(APIS, 2)))
def test_a_model_can_change_its_wire_format(source, target):
    request = valid(model_of(target), conversation(model_of(source)))
    assert request.messages[1] == Reply("", FULL.text, (READ,))


@pytest.mark.parametrize("call_id", ["call_0", "functions.read_file:0", "0"])
def test_ids_that_restart_in_every_reply_go_back_as_they_came_yet_suit_anthropic(call_id):
    model = model_of(CHAT, name="first/m")
    scripted = Scripted(calls=(structs.replace(READ, id=call_id),))
    one, two = reply_of(model, scripted), reply_of(model, scripted)
    messages = [HELLO, one, answer(one), two, answer(two)]
    assert [reply.tool_calls[0].id for reply in valid(model, messages).messages[1::2]] == [
        call_id
    ] * 2
    assert (
        len({m.tool_calls[0].id for m in valid(model_of(ANTHROPIC), messages).messages[1::2]}) == 2
    )


@pytest.mark.parametrize("api", [CHAT, RESPONSES])
def test_an_id_or_name_that_openai_would_refuse_is_replaced(api):
    reply = Reply("other/m", tool_calls=(ToolCall("x" * 90, "read file!", "{}"),))
    call = valid(built_in("openai/m", api), [HELLO, reply, answer(reply)]).messages[1].tool_calls[0]
    assert len(call.id) <= 40
    assert call.name == "read_file_"


@every_api
@pytest.mark.parametrize("arguments", ['{"path": "a", "content": "half a li', "[1]", "nul", '"x"'])
def test_a_broken_call_is_kept_as_written_and_goes_back_valid(api, arguments):
    model = model_of(api)
    call = ToolCall("call_write", "write_file", arguments)
    reply = reply_of(model, Scripted(calls=(call,), usage=USAGE, thinking="Write it."))
    assert reply.tool_calls == (call,)
    sent = valid(model, [HELLO, reply, answer(reply, "cut off")]).messages[1]
    assert sent.tool_calls == (ToolCall("call_write", "write_file", "{}"),)


@every_api
def test_calls_that_were_taken_out_of_a_reply_do_not_come_back_with_its_thinking(api):
    model = model_of(api)
    reply = structs.replace(reply_of(model, FULL), tool_calls=())
    assert valid(model, [HELLO, reply, HELLO]).messages[1] == Reply("", FULL.text)


@every_api
def test_a_reply_that_was_all_thinking_is_left_out(api):
    model = model_of(api)
    reply = reply_of(model, Scripted(usage=USAGE, stop="length", thinking="Hmm."))
    assert requests.encode(model, reply) == b""


def test_thinking_goes_back_whole_and_in_its_place():
    model = model_of(ANTHROPIC)
    assert json.loads(requests.encode(model, reply_of(model, FULL)))["content"] == [
        {"type": "thinking", "thinking": FULL.thinking, "signature": wire.signature(FULL.thinking)},
        {"type": "text", "text": FULL.text},
        {"type": "tool_use", "id": READ.id, "name": READ.name, "input": {"path": "é.txt"}},
    ]


def test_thinking_without_its_signature_is_left_out_and_whole_blocks_stay():
    def block(index, **start):
        return wire.event({"type": "content_block_start", "index": index, "content_block": start})

    events = wire.render(ANTHROPIC, Scripted("So far.", usage=USAGE, stop="length", thinking="A."))
    events[-2:-2] = [
        block(2, type="thinking", thinking="Cut", signature=""),
        block(3, type="text", text="!"),
    ]
    reply = outcome_of(ANTHROPIC, events)
    content = json.loads(requests.encode(model_of(ANTHROPIC), reply))["content"]
    assert [block.get("thinking") or block["text"] for block in content] == ["A.", "So far.", "!"]
    assert len(valid(model_of(ANTHROPIC), [HELLO, reply, HELLO]).messages) == 3


def test_output_items_go_back_unchanged():
    model = model_of(RESPONSES)
    completed = json.loads(wire.render(RESPONSES, FULL)[-1].partition(b"data:")[2])
    sent = json.loads(b"[%s]" % requests.encode(model, reply_of(model, FULL)))
    assert sent == completed["response"]["output"]


def test_deepseek_gets_its_reasoning_back_and_an_empty_one_for_another_models_reply():
    model = built_in("deepseek/m")
    own, foreign = reply_of(model, FULL), reply_of(model_of(CHAT), FULL)
    assert json.loads(requests.encode(model, own))["reasoning_content"] == FULL.thinking
    assert json.loads(requests.encode(model, foreign))["reasoning_content"] == ""


def test_gemini_gets_its_signature_back_and_a_stand_in_for_another_models_call():
    def sent(reply):
        return json.loads(requests.encode(model, reply))["tool_calls"][0]["extra_content"]

    model, extra = built_in("gemini/m"), {"google": {"thought_signature": "abc"}}
    call = {"id": "", "function": {"name": "f", "arguments": "{}"}, "extra_content": extra}
    chunk = {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]}
    assert sent(assemble(model, [wire.event(chunk)])[0]) == extra
    stand_in = sent(Reply("other/m", tool_calls=(READ,)))
    assert stand_in == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("anthropic/m", 2),
        ("openrouter/anthropic/m", 2),
        ("openrouter/openai/m", 0),
        ("openai/m", 0),
    ],
)
def test_caching_is_asked_for_where_it_must_be(name, marks):
    body = body_of(built_in(name), [HELLO])
    assert body.count(b'"cache_control":{"type":"ephemeral"}') == marks


@pytest.mark.parametrize(
    ("model", "field"),
    [
        (built_in("deepseek/m"), "max_tokens"),
        (built_in("ollama/m"), "max_tokens"),
        (built_in("openai/m", CHAT), "max_completion_tokens"),
        (built_in("openai/m"), "max_output_tokens"),
    ],
)
def test_the_output_cap_is_spelled_as_the_server_obeys_it(model, field):
    fields = json.loads(body_of(model, [HELLO], cap=321))
    assert {key: fields[key] for key in fields if key.startswith("max_")} == {field: 321}


def test_openai_is_asked_for_the_tier_that_is_priced_and_to_store_nothing():
    fields = json.loads(body_of(built_in("openai/m"), [HELLO]))
    assert (fields["service_tier"], fields["store"]) == ("default", False)


@every_api
def test_without_tools_or_a_system_prompt_neither_is_sent(api):
    request = valid(model_of(api), [HELLO], closing=True, prefix=Prefix("", ()))
    assert (request.system, request.tools, request.closing) == ("", [], False)


@every_api
def test_half_a_surrogate_pair_in_a_message_is_replaced(api):
    assert valid(model_of(api), [UserMessage("a\udcffb")]).messages == [UserMessage("a\ufffdb")]
