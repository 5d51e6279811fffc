import pytest

from outlayd.providers.messages import Usage
from outlayd.providers.pricing.prices import Price
from tests.providers import wire
from tests.providers.support import outcome_of
from tests.providers.wire import ANTHROPIC, APIS, CHAT, DONE, Scripted, chunk, event

every_api = pytest.mark.parametrize("api", APIS)


def chat_usage(**usage):
    return outcome_of(CHAT, [chunk("stop", usage, content="Hi"), DONE]).usage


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


@pytest.mark.parametrize(
    "again", [{}, {"input_tokens": 0}, {"input_tokens": 50, "prompt_tokens": 80}]
)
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
    assert (reply.text, reply.stop, reply.usage) == ("Hi", "clean", None)


def test_a_running_total_is_not_the_bill_of_a_cut_stream():
    running = chunk(None, {"prompt_tokens": 50, "completion_tokens": 1}, content="a")
    assert outcome_of(CHAT, [running]).usage is None
    assert outcome_of(CHAT, [running, chunk("stop")]).usage is None
