import subprocess
import sys

import msgspec
import pytest
import trio
import trio.testing

from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.providers.catalog import BUILT_IN
from outlayd.providers.keys import key_variables, recover
from outlayd.providers.models import Model
from outlayd.providers.pricing.prices import Price
from tests.providers.support import CONFIG_PATH, KEY, finder, refusing_address, resolved, trust_of

LOCAL = '[providers.local]\nbase_url = "http://127.0.0.1:1/v1"\n'


async def refusal(name, toml="", **environment):
    with pytest.raises(Refusal) as caught:
        await resolved(name, toml, **environment)
    return caught.value


@pytest.mark.parametrize("provider", [name for name, row in BUILT_IN.items() if row.models])
async def test_one_key_and_no_config_gives_a_priced_model(provider):
    model, credentials = await resolved(None, **{f"{provider.upper()}_API_KEY": f" {KEY}\n"})
    assert (model.provider, model.built_in, model.max_output_tokens) == (provider, True, 16_000)
    assert model.price and model.context_tokens and model.base_url.startswith("https://")
    assert (credentials.key, model.key_source) == (KEY, f"{provider.upper()}_API_KEY")
    assert msgspec.json.decode(msgspec.json.encode(model), type=Model) == model
    assert KEY not in f"{model!r} {credentials!r} {credentials}"


async def test_the_first_provider_with_a_key_is_the_default():
    model, _ = await resolved(None, ANTHROPIC_API_KEY=" ", OPENAI_API_KEY=KEY, GEMINI_API_KEY=KEY)
    assert model.provider == "openai"


async def test_the_daemons_environment_is_not_read(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert (await refusal("openai/m")).message == "no key for openai: set OPENAI_API_KEY"


async def test_another_base_url_keeps_the_price_and_config_outranks_the_variable():
    environment = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "http://127.0.0.1:2/v1/"}
    usual, _ = await resolved("openai", OPENAI_API_KEY=KEY)
    moved, _ = await resolved("openai", **environment)
    assert (moved.base_url, moved.price) == ("http://127.0.0.1:2/v1", usual.price)
    configured, _ = await resolved("openai", LOCAL.replace("local", "openai"), **environment)
    assert configured.base_url == "http://127.0.0.1:1/v1"


async def test_a_server_of_ones_own_is_unpriced_until_config_prices_it():
    model, _ = await resolved("local/gpt-6-luna", LOCAL)
    assert (model.price, model.context_tokens, model.max_output_tokens) == (None, None, 4096)
    toml = '[models."local/m"]\nusd_per_million = {input = 0, output = 0.5}\ncontext_tokens = 8000'
    model, _ = await resolved("local/m", LOCAL + toml)
    assert (model.price, model.max_output_tokens) == (Price.flat(0, 5 * 10**8), 2000)


async def test_config_adjusts_a_servers_dialect():
    toml = (
        'api = "anthropic"\nprompt_caching = false\noutput_cap_field = "max_completion_tokens"\n'
        '[models."local/m"]\noutput_margin_tokens = 900\nmax_output_tokens = 50_000'
    )
    model, _ = await resolved("local/m", LOCAL + toml)
    assert (model.output_margin, model.max_output_tokens) == (900, 50_000)
    assert (model.dialect.cache_control, model.dialect.output_cap_field) == (
        False,
        "max_completion_tokens",
    )


async def test_reasoning_that_is_known_to_escape_the_cap_gets_a_margin():
    direct, _ = await resolved("xai/grok", '[providers.xai]\nbase_url = "https://api.x.ai/v1"')
    routed, _ = await resolved("openrouter/x-ai/grok", OPENROUTER_API_KEY=KEY)
    other, _ = await resolved("openrouter", OPENROUTER_API_KEY=KEY)
    assert direct.output_margin == routed.output_margin > other.output_margin == 0


def test_nothing_heavy_is_imported_where_the_price_table_is_of_no_use():
    toml = LOCAL + '[models."openai/m"]\nusd_per_million = {input = 1, output = 1}'
    script = f"""
import sys, trio
from outlayd import config
from outlayd.providers import finder, requests, transport
from outlay_protocol.paths import Home
models = finder.Finder(Home.at("/nowhere"), config.parse({toml!r}, ""), {{"OPENAI_API_KEY": "k"}})
for name in ("local/m", "openai/m"):
    trio.run(models.resolve, name)
print(sorted({{"genai_prices", "httpx2"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], env={}) == b"[]\n"


@pytest.mark.parametrize(
    ("name", "toml", "code", "says"),
    [
        ("gpt-6-luna", "", "no_model", "did you mean openai/gpt-6-luna?"),
        ("", "", "no_model", "provider/model"),
        ("local/", LOCAL, "no_model", "provider/model"),
        ("local/a\nb", LOCAL, "no_model", "not a model's name"),
        ("antropic/m", "", "no_model", "did you mean `anthropic`?"),
        ("local/m", "[providers.local]", "bad_config", "providers.local.base_url` is missing"),
        ("local/m", LOCAL.replace("http://", f"{KEY}@"), "bad_config", "is not a URL"),
        ("local/m", LOCAL.replace(":1/", ":99999/"), "bad_config", "is not a URL"),
        ("local/m", LOCAL.replace("127.0.0.1", "a b"), "bad_config", "is not a URL"),
        ("local/m", LOCAL.replace("127.0.0.1", "a\\u0000"), "bad_config", "is not a URL"),
        ("local/m", LOCAL + 'timeout = "0s"', "bad_config", "providers.local.timeout"),
        ("local/m", LOCAL + 'api_key_env = "UNSET"', "no_key", "set UNSET"),
        ("local/m", LOCAL + 'api_key_env = "TWO_LINES"', "no_key", "one line"),
        ("local/m", LOCAL + f'api_key_env = "{KEY}"', "bad_config", "not the key"),
        ("local/m", LOCAL + f'api_key_command = "echo {KEY}; exit 3"', "no_key", "status 3"),
        ("local/m", LOCAL + 'api_key_command = "true"', "no_key", "printed nothing"),
        ("local/m", LOCAL + 'api_key_command = "cat /dev/zero"', "no_key", "too much"),
    ],
)
async def test_a_refusal_is_one_line_that_says_what_is_wrong(name, toml, code, says):
    refused = await refusal(name, toml, TWO_LINES=f"{KEY}\nx-other: 1")
    assert (refused.code, says in refused.message) == (code, True), refused.message
    assert KEY not in refused.message and "\n" not in refused.message


async def test_a_key_command_runs_in_the_clients_environment():
    toml = LOCAL + "api_key_command = 'echo $STORED; echo a comment'"
    model, credentials = await resolved("local/m", toml, STORED=KEY)
    assert (credentials.key, model.key_source) == (KEY, "api_key_command")


async def test_a_key_command_that_hangs_is_ended(mock_clock, nursery, tmp_path):
    async def pass_time():
        while not (tmp_path / "started").exists():
            await trio.testing.wait_all_tasks_blocked(0.005)
        mock_clock.jump(31)

    nursery.start_soon(pass_time)
    toml = LOCAL + f"api_key_command = 'touch {tmp_path}/started; sleep 600'"
    assert "did not finish in 30s" in (await refusal("local/m", toml)).message


async def test_a_run_recovers_only_the_key_that_it_had(tmp_path):
    environment = {"OPENAI_API_KEY": KEY, "HTTPS_PROXY": "http://me:secret@proxy.test"}
    model, credentials = await finder(path=tmp_path / "none", **environment).resolve("openai")
    assert b"secret" not in msgspec.json.encode(model)
    assert await recover(model, trust_of(environment), credentials.route) == credentials
    for other in ({}, {"OPENAI_API_KEY": "another"}, {"OPENAI_API_KEY": "\udcff"}):
        assert await recover(model, trust_of(other), credentials.route) is None


@pytest.mark.parametrize(
    "toml",
    [
        LOCAL + f'api_key_command = "echo {KEY}"',
        LOCAL.replace("//", f"//me:{KEY}@"),
        LOCAL.replace("/v1", f"/v1?key={KEY}"),
    ],
)
async def test_a_secret_in_config_is_not_stored_and_is_read_again(tmp_path, toml):
    path = tmp_path / "config.toml"
    path.write_text(toml)
    model, credentials = await finder(toml, path).resolve("local/m")
    assert KEY.encode() not in msgspec.json.encode(model)
    assert await recover(model, trust_of({}, path), credentials.route) == credentials
    for changed in (toml.replace(KEY, "another"), "not toml"):
        path.write_text(changed)
        assert await recover(model, trust_of({}, path), credentials.route) is None


async def test_a_model_without_a_key_always_recovers():
    model, credentials = await resolved("local/m", LOCAL)
    assert await recover(model, trust_of({"OPENAI_API_KEY": KEY}), credentials.route) == credentials


def test_every_key_variable_is_known():
    variables = key_variables(config.parse(LOCAL + 'api_key_env = "MINE"', CONFIG_PATH))
    assert {"MINE", "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY"} <= variables


async def test_usable_models_are_the_configured_ones_and_those_with_a_key():
    toml = 'model = "local/a"\n' + LOCAL + '[models."local/b"]\n[models."openai/c"]\n[models.odd]'
    with refusing_address() as address:
        environment = {"DEEPSEEK_API_KEY": KEY, "OLLAMA_HOST": address}
        models = await finder(toml, **environment).usable()
    assert [(model.name, model.price is not None) for model in models] == [
        ("local/a", False),
        ("local/b", False),
        *((f"deepseek/{name}", True) for name in BUILT_IN["deepseek"].models),
    ]


async def test_with_no_key_the_message_shows_the_ways_to_get_going():
    with refusing_address() as address:
        refused = await refusal(None, OLLAMA_HOST=address)
    assert refused.code == "no_key"
    for way in ("ANTHROPIC_API_KEY", "start Ollama", "config.toml", "outlay demo"):
        assert way in refused.message
