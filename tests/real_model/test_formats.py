"""Each wire format against a real server, without the daemon."""

import contextlib

import pytest

from outlayd.providers.messages import Reply, ToolResult, ToolResults, Usage, UserMessage
from outlayd.providers.transport import Transport
from tests.providers.support import body_of, resolved
from tests.providers.wire import APIS

pytestmark = pytest.mark.parametrize("api", APIS)
PROMPT = UserMessage("Read the file notes.txt. Use the tool.")


@pytest.fixture
async def ask(api, recorder, model_name):
    toml = f'[providers.local]\napi = "{api}"\nbase_url = "{recorder.url}/v1"'
    model, credentials = await resolved(model_name, toml)

    async def ask(messages, cap=400, **options):
        body = body_of(model, messages, cap, **options)
        outcome = await transport.send(model, credentials, body, lambda text: None)
        if isinstance(outcome, Reply):
            assert (outcome.usage.input, outcome.usage.output) == recorder.calls[-1].billed
            assert outcome.usage.output <= cap
        return outcome

    with contextlib.closing(Transport()) as transport:
        yield ask


def answered(reply):
    return ToolResults(tuple(ToolResult(c.id, "Buy milk.") for c in reply.tool_calls), "9k left.")


async def test_a_tool_call_and_its_result_make_the_round_trip(ask):
    reply = await ask([PROMPT])
    assert (reply.stop, reply.tool_calls[0].name) == ("clean", "read_file")
    closing = await ask([PROMPT, reply, answered(reply), UserMessage("Well?")], 32, closing=True)
    assert closing.usage.input > reply.usage.input
    assert closing.usage.cache_read > 0
    assert not closing.tool_calls


async def test_a_reply_cut_by_the_cap_is_not_clean_and_can_go_back(ask):
    whole = await ask([PROMPT])
    cut = await ask([PROMPT], cap=whole.usage.output - 7)
    assert cut.stop == "length"
    after = answered(cut) if cut.tool_calls else UserMessage("Go on.")
    assert isinstance(await ask([PROMPT, cut, after], cap=16), Reply)


async def test_a_prompt_beyond_the_context_is_an_overflow_that_cost_nothing(ask):
    failure = await ask([UserMessage("1 2 3 4 " * 150_000)])
    assert (failure.kind, failure.usage) == ("overflow", Usage())
