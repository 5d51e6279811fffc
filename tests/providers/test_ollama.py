import json

import pytest

from outlay_protocol.errors import Refusal
from outlayd.config import Config
from outlayd.providers import endpoints
from outlayd.providers.pricing.prices import Price
from tests.providers.support import finder, refusing_address, resolved, trust_of

INSTALLED = [{"name": "qwen3:latest"}, {"name": "tiny:1b"}, {"name": "big:1t", "remote_host": "x"}]


@pytest.fixture
def ollama(server):
    loaded = [{"name": "tiny:1b", "context_length": 2048}]

    async def handler(exchange):
        if exchange.path == "/api/generate":
            assert json.loads(exchange.body) == {"model": "qwen3"}
            loaded.append({"name": "qwen3:latest", "context_length": 32_768})
        await exchange.respond(
            200, {"models": INSTALLED if exchange.path == "/api/tags" else loaded}
        )

    server.handler = handler
    return server


async def test_a_local_model_is_free_and_is_loaded_to_learn_the_context_it_is_served_with(ollama):
    model, credentials = await resolved("ollama/qwen3", OLLAMA_HOST=ollama.url)
    assert (model.price, model.context_tokens) == (Price.flat(0, 0), 32_768)
    assert (model.base_url, credentials.authorization) == (f"{ollama.url}/v1", None)


async def test_config_cannot_claim_more_context_than_is_served(ollama):
    toml = '[models."ollama/tiny:1b"]\ncontext_tokens = 100_000'
    model, _ = await resolved("ollama/tiny:1b", toml, OLLAMA_HOST=ollama.url)
    assert (model.context_tokens, model.max_output_tokens) == (2048, 512)


async def test_an_ollama_that_does_not_tell_is_taken_to_serve_its_least(server):
    server.handler = lambda exchange: exchange.respond(200, {"models": INSTALLED})
    assert (await resolved("ollama/qwen3", OLLAMA_HOST=server.url))[0].context_tokens == 4096


async def test_a_cloud_model_is_not_free(ollama):
    assert (await resolved("ollama/big:1t", OLLAMA_HOST=ollama.url))[0].price is None


async def test_a_missing_model_says_how_to_get_it(ollama):
    with pytest.raises(Refusal, match=r"ollama pull nope.*qwen3"):
        await resolved("ollama/nope", OLLAMA_HOST=ollama.url)


async def test_a_stopped_ollama_says_how_to_start_it():
    with refusing_address() as address, pytest.raises(Refusal, match="ollama serve"):
        await resolved("ollama/qwen3", OLLAMA_HOST=address)


async def test_the_no_key_message_lists_local_models(ollama):
    with pytest.raises(Refusal, match="ollama/qwen3, ollama/tiny:1b"):
        await resolved(None, OLLAMA_BASE_URL=f"{ollama.url}/v1")


async def test_listing_loads_nothing_and_needs_no_proxy(ollama):
    with refusing_address() as proxy:
        models = await finder(OLLAMA_HOST=ollama.url, HTTP_PROXY=proxy).usable()
    assert [model.context_tokens for model in models] == [None, 2048, None]
    assert {exchange.method for exchange in ollama.exchanges} == {"GET"}


async def test_something_else_on_ollamas_port_lists_nothing(server):
    server.handler = lambda exchange: exchange.respond(200, b"<html>")
    assert await finder(OLLAMA_HOST=server.url).usable() == []


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("box.test", "http://box.test:11434/v1"),
        ("https://box.test/llm/", "https://box.test/llm/v1"),
    ],
)
async def test_ollamas_own_variable_is_read_as_ollama_reads_it(host, url):
    endpoint = await endpoints.find("ollama", Config(), trust_of({"OLLAMA_HOST": host}))
    assert endpoint.base_url == url
