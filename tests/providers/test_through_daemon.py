"""What a provider sends, and what the person and the meter then see, in every wire format."""

import json
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import genai_prices
import pytest
import trio

from outlay_protocol import events
from outlayd.metering import retries
from outlayd.providers.catalog import BUILT_IN
from outlayd.providers.messages import ToolCall, Usage
from tests.providers import wire
from tests.providers.server import Server
from tests.providers.support import KEY
from tests.providers.wire import ANTHROPIC, APIS, CHAT, DONE, RESPONSES, chunk, event
from tests.support.provider import call, delegate, say, use

WRITE = call("write_file", path="new.txt", content="all of it")
SORRY = {"type": "error", "error": {"type": "server_error", "message": "Sorry, we broke it"}}
KEEP_ALIVE = {
    CHAT: b": busy\n\n",
    ANTHROPIC: event({"type": "ping"}),
    RESPONSES: event({"type": "response.in_progress", "response": {}}),
}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_S", 0)


@pytest.fixture(params=APIS)
async def api(request, world):
    world.configure(api=request.param)
    return request.param


def in_order(*replies):
    """A script that gives each reply once. A function among them answers for itself."""
    left = list(replies)
    return lambda turn: left.pop(0)(turn) if callable(left[0]) else left.pop(0)


def bodies(world):
    return [turn.exchange.body for turn in world.provider.turns]


def stable_part(body):
    """A request without the output cap and what follows it."""
    return body[: body.rindex(b'],"max_')]


async def break_off(turn, sent):
    await turn.exchange.events(sent, end=False)
    await turn.exchange.hang_up()


async def test_cached_input_is_billed_once_at_its_own_rate(world, api):
    world.provider.script = lambda turn: say("Hi", usage=Usage(2000, 8000, 0, 500))
    status = await world.run()
    used = status.budget.session.used
    assert (status.answer, used.tokens, used.usd) == ("Hi", 10_500, "0.0159")
    await world.audit(status)


@pytest.mark.parametrize("completion", [1000, 200])
async def test_reasoning_is_billed_as_output_however_it_is_reported(world, completion):
    usage = {"prompt_tokens": 100, "completion_tokens": completion, "total_tokens": 1100}
    usage["completion_tokens_details"] = {"reasoning_tokens": 800}
    world.provider.script = lambda t: t.exchange.events([chunk("stop", usage, content="Hi"), DONE])
    total = (await world.receipt(await world.run())).total
    assert (total.uncached_input, total.output, total.usd) == (100, 1000, "0.0153")


async def test_running_totals_are_booked_once(world):
    totals = [{"prompt_tokens": 50, "completion_tokens": count} for count in (1, 4)]
    sent = [chunk(None, usage, content="a") for usage in totals]
    sent += [chunk("stop", {"completion_tokens": 99}), DONE]
    world.provider.script = lambda turn: turn.exchange.events(sent)
    total = (await world.receipt(await world.run())).total
    assert (total.calls, total.uncached_input, total.output) == (1, 50, 99)


async def test_thinking_that_was_cut_off_is_left_out_after_a_restart(world, api):
    whole = use(call("read_file", path="f0.txt"), thinking="whole thought")
    cut = wire.render(api, say("Never seen", thinking="half a thought", piece_chars=99))
    unsigned = cut[: 3 if api == ANTHROPIC else 2]
    failures = [lambda turn: break_off(turn, unsigned)] * retries.CHARGED_ATTEMPTS_MAX
    world.provider.script = in_order(whole, *failures, say("Hi"))
    failed = await world.run()
    assert failed.state == "failed"

    await world.restart()
    status = await world.run("again", session=failed.session)
    assert (status.state, status.answer) == ("done", "Hi")
    *_, before, after = bodies(world)
    assert after.startswith(stable_part(before))
    kept = whole.thinking if api == CHAT else wire.signature(whole.thinking)
    assert kept.encode() in after and b"half a" not in after
    await world.audit(status)


@pytest.mark.parametrize(("stop", "why"), [("clean", "truncated"), ("length", "cut off")])
async def test_a_write_cut_off_in_a_string_changes_nothing_and_the_model_is_told(
    world, api, stop, why
):
    cut = ToolCall("call_cut", "write_file", WRITE.arguments[:-6])

    def check_unwritten(turn):
        assert not (world.work / "new.txt").exists()
        return use(WRITE)

    world.provider.script = in_order(use(cut, stop=stop), check_unwritten, say("Written"))
    status = await world.run(access="full")
    assert why in world.provider.turns[1].results[0]
    assert (status.answer, (world.work / "new.txt").read_text()) == ("Written", "all of it")
    await world.audit(status)


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("end of file", "ended early"),
        ("hang-up", "hung up"),
        ("error event", "Sorry, we broke it"),
        ("done marker", "ended early"),
        ("keep-alives", "timed out"),
    ],
)
async def test_a_reply_that_never_stops_cleanly_runs_no_tool_and_each_try_is_charged(
    world, api, fault, says
):
    unfinished = wire.render(api, use(WRITE, text="Writing."))[: -1 if api == RESPONSES else -2]

    async def script(turn):
        if fault == "hang-up":
            return await break_off(turn, unfinished)
        while fault == "keep-alives":
            await turn.exchange.events([KEEP_ALIVE[api]], end=False)
            await trio.sleep(0.01)
        endings = {"error event": [*unfinished, event(SORRY)], "done marker": [DONE]}
        return await turn.exchange.events(endings.get(fault, unfinished))

    if fault == "keep-alives":
        world.configure(api=api, provider='timeout = "0.05s"')
    world.provider.script = script
    status = await world.run(access="full")
    assert status.state == "failed" and says in status.error
    assert not (world.work / "new.txt").exists()
    total, tries = (await world.receipt(status)).total, retries.CHARGED_ATTEMPTS_MAX
    assert total.calls == tries == len(await world.events(status, events.Retrying)) + 1
    assert (
        total.tokens == total.estimated_tokens > tries * world.provider.turns[0].request.output_cap
    )
    await world.audit(status)


async def test_siblings_share_a_prefix_and_each_request_extends_the_one_before(world, api):
    def script(turn):
        if turn.step == 0 and turn.task == "go":
            return replace(delegate("ONE", "TWO"), thinking="Two will do.")
        if turn.step < 3:
            return use(call("read_file", path=f"f{turn.step}.txt"), thinking=f"Step {turn.step}.")
        return say("done")

    world.provider.script = script
    await world.audit(await world.run())
    sent = {task: [] for task in ("go", "ONE", "TWO")}
    for turn in world.provider.turns:
        sent[turn.task].append(turn.exchange.body)
    shared = sent["ONE"][0].partition(b"ONE")[0]
    assert sent["TWO"][0].startswith(shared + b"TWO") and b"read_file" in shared
    for requests in sent.values():
        assert len(requests) == 4
        assert all(after.startswith(stable_part(before)) for before, after in pairwise(requests))


async def test_a_session_changes_model_between_prompts(world, api):
    other = APIS[APIS.index(api) - 1]
    tables = f"""
        [providers.other]
        api = "{other}"
        base_url = "{world.provider.url}/v1"
        [models."other/n"]
        usd_per_million = {{ input = 1, output = 2 }}
    """
    world.configure(api=api, tables=tables)
    usage, read = Usage(1000, output=100), ToolCall("call_read", "read_file", '{"path":"f0.txt"}')
    world.provider.script = in_order(
        use(read, thinking="private", usage=usage),
        *(say(text, usage=usage) for text in ("First", "Second", "Third")),
    )
    session = (await world.run()).session
    await world.run("next", session=session, model="other/n")
    status = await world.run("back", session=session, model="local/m")

    _, before, moved, back = world.provider.turns
    assert (wire.API_BY_PATH[moved.exchange.path], moved.request.model) == (other, "n")
    assert moved.request.messages[:3] == before.request.messages
    assert not any(
        text.encode() in moved.exchange.body for text in ("private", wire.signature("private"))
    )
    assert back.exchange.body.startswith(stable_part(before.exchange.body))
    assert (status.answer, status.budget.session.used.usd) == ("Third", "0.0147")
    await world.audit(status)


async def test_a_server_that_omits_usage_works_on_labelled_estimates(world, api):
    replies = [use(call("read_file", path="f0.txt")), say("Hi")]
    world.provider.script = lambda t: t.exchange.events(wire.render(api, replies[t.step]))
    status = await world.run()
    account = status.budget.session
    assert (status.state, status.answer) == ("done", "Hi")
    assert account.used.tokens == account.estimated.tokens > sum(map(len, bodies(world)))
    assert ["reports no usage" in note for note in status.notes] == [True]
    await world.audit(status)


@pytest.mark.parametrize(
    ("http_status", "code", "remedy"),
    [(401, "invalid_api_key", "check LOCAL_KEY"), (429, "insufficient_quota", "add credit")],
)
async def test_a_key_or_quota_error_says_what_to_do_and_leaves_the_session_usable(
    world, api, http_status, code, remedy
):
    world.configure(api=api, provider='api_key_env = "LOCAL_KEY"')
    refusal = {"error": {"code": code, "message": f"No, {KEY}"}}
    world.provider.script = in_order(lambda t: t.exchange.respond(http_status, refusal), say("Hi"))
    failed = await world.run(environment={"LOCAL_KEY": KEY})
    assert remedy in failed.error and KEY not in failed.error
    assert (failed.budget.session.used.tokens, len(world.provider.turns)) == (0, 1)

    status = await world.run("again", session=failed.session, environment={"LOCAL_KEY": "better"})
    assert (status.state, status.answer) == ("done", "Hi")
    assert world.provider.turns[1].exchange.headers["authorization"] == "Bearer better"
    await world.audit(status)


@pytest.mark.parametrize(
    ("name", "path"),
    [("anthropic", ""), ("openai", "/v1"), ("openrouter", "/v1"), ("gemini", "/v1")],
)
async def test_one_key_and_no_config_file_gives_a_correctly_billed_run(world, name, path):
    row = BUILT_IN[name]
    world.home.config.unlink()
    world.provider.script = lambda turn: say("Hi", usage=Usage(200, 800, 0, 50))
    variables = {row.key_variables[0]: KEY, row.url_variables[0]: world.provider.url + path}
    done = await world.outlay("run", "go", "--budget", "1usd", "--json", **variables)
    status = json.loads(done.stdout)
    assert (done.returncode, status["answer"]) == (0, "Hi")

    (turn,) = world.provider.turns
    assert (wire.API_BY_PATH[turn.exchange.path], turn.request.model) == (row.api, row.models[0])
    assert turn.exchange.headers["authorization"] == f"Bearer {KEY}"
    usage = genai_prices.Usage(input_tokens=1000, cache_read_tokens=800, output_tokens=50)
    listed = genai_prices.calc_price(usage, row.models[0], provider_id=row.price_table)
    assert Decimal(status["budget"]["session"]["used"]["usd"]) == listed.total_price > 0


@pytest.fixture
async def ollama(world, nursery):
    """Leaves the world with an Ollama server, no key and no config file."""

    async def handler(exchange):
        if exchange.path.startswith("/api/"):
            await exchange.respond(200, {"models": [{"name": "tiny:1b", "context_length": 8192}]})
        else:
            await exchange.events(wire.render(CHAT, say("Hi", usage=Usage(900, output=5))))

    world.home.config.unlink()
    server = await Server(handler).start(nursery)
    world.environment["OLLAMA_HOST"] = server.url
    return server


async def test_ollama_needs_no_key_and_costs_nothing(world, ollama):
    refused = await world.outlay("run", "go")
    assert refused.returncode != 0 and "ollama/tiny:1b" in refused.stderr

    done = await world.outlay("run", "go", "--model", "ollama/tiny:1b", "--budget=1usd", "--json")
    status = json.loads(done.stdout)
    used = status["budget"]["session"]["used"]
    assert (status["answer"], used["tokens"], used["usd"]) == ("Hi", 905, "0")
    request = ollama.exchanges[-1]
    assert "authorization" not in request.headers
    assert json.loads(request.body)["max_tokens"] == 8192 // 4


async def test_models_lists_what_is_usable_with_prices_and_context_sizes(world, ollama):
    variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": world.provider.url}
    listed = json.loads((await world.outlay("models", "--json", **variables)).stdout)["models"]
    *hosted, local = listed
    assert [row["name"] for row in hosted] == [
        f"anthropic/{m}" for m in BUILT_IN["anthropic"].models
    ]
    assert all(Decimal(row["output_usd"]) > 0 and row["context_tokens"] for row in hosted)
    assert [row["default"] for row in listed] == [True] + [False] * len(hosted)
    assert (local["name"], local["input_usd"], local["context_tokens"]) == (
        "ollama/tiny:1b",
        "0",
        8192,
    )

    table = (await world.outlay("models")).stdout
    assert "ollama/tiny:1b" in table and "anthropic" not in table
    assert world.provider.turns == []
