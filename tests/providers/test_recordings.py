"""Streams recorded from real providers. They belong to other projects, so they are not in ours."""

import json
from pathlib import Path

import pytest

from outlayd.providers.messages import Failure, ToolResult, ToolResults, Usage, UserMessage
from tests.providers.sdk_types import check_request
from tests.providers.support import assemble, body_of, model_of

STREAMS = Path(__file__).parents[3] / "shared" / "streams"
if not STREAMS.exists():
    pytest.skip("the recordings in ../shared/streams are absent", allow_module_level=True)
FILES = json.loads((STREAMS / "expected.json").read_text())["files"]
REPLIES = [name for name, file in FILES.items() if not file["expected"]["error"]]


def replay(name, step=1 << 30):
    data, model = (STREAMS / name).read_bytes(), model_of(name.split("/")[0])
    return model, *assemble(model, (data[at : at + step] for at in range(0, len(data), step)))


@pytest.mark.parametrize("step", [1 << 30, 1], ids=["whole", "bytewise"])
@pytest.mark.parametrize("name", FILES)
def test_a_recording_gives_its_usage_calls_text_and_error(name, step):
    expected = FILES[name]["expected"]
    _, outcome, shown = replay(name, step)
    counts = [expected[key] for key in ("uncached_input", "cache_read", "cache_write", "output")]
    assert outcome.usage == (None if None in counts else Usage(*counts))
    assert len(shown) == expected["text_length"]
    if expected["error"]:
        assert isinstance(outcome, Failure)
        assert expected["error"]["message"] in outcome.message
        return
    assert outcome.text == shown
    cut = expected["stop_reason"] in ("max_tokens", "length", "incomplete")
    assert outcome.stop == ("length" if cut else "clean")
    assert [(call.id, call.name, call.arguments) for call in outcome.tool_calls] == [
        (call["id"], call["name"], call["arguments_raw"] or "{}") for call in expected["tool_calls"]
    ]


def following_request(name):
    model, reply, _ = replay(name)
    results = tuple(ToolResult(call.id, "ok") for call in reply.tool_calls)
    after = ToolResults(results) if results else UserMessage("Go on.")
    return model, body_of(model, [UserMessage("Hello."), reply, after])


@pytest.mark.parametrize("name", REPLIES)
def test_a_recorded_reply_goes_back_as_a_valid_request(name):
    model, body = following_request(name)
    check_request(model.api, body)


def recorded_events(name):
    lines = (STREAMS / name).read_text().splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]


def test_recorded_output_items_go_back_unchanged():
    name = "openai-responses/reasoning_phase_tool.sse"
    done = [e["item"] for e in recorded_events(name) if e["type"] == "response.output_item.done"]
    assert json.loads(following_request(name)[1])["input"][1:-1] == done


def test_recorded_redacted_thinking_goes_back_unchanged():
    name = "anthropic/redacted_thinking.sse"
    blocks = [e["content_block"] for e in recorded_events(name) if "content_block" in e]
    sent = json.loads(following_request(name)[1])["messages"][1]["content"]
    assert len(sent) == len(blocks) > 1
    assert sent[:-1] == blocks[:-1]


def test_recorded_reasoning_details_go_back_as_one_signed_block():
    name = "openai-chat/openrouter_signed_reasoning_tool.sse"
    deltas = [event["choices"][0]["delta"] for event in recorded_events(name)]
    details = [detail for delta in deltas for detail in delta.get("reasoning_details", ())]
    whole = details[-1] | {"text": "".join(detail.get("text", "") for detail in details)}
    assert json.loads(following_request(name)[1])["messages"][2]["reasoning_details"] == [whole]
