"""From a model's name to everything that a call needs."""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import trio
from msgspec import Struct, structs

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlayd.config import Api, Config, ModelConfig, ProviderConfig, load
from outlayd.providers import endpoints, ollama
from outlayd.providers.catalog import BUILT_IN, OLLAMA, Dialect, dialect_of
from outlayd.providers.credentials import Credentials, first_set, route_to
from outlayd.providers.endpoints import Endpoint
from outlayd.providers.price_lookup import Facts, facts_of
from outlayd.providers.prices import Price

__all__ = ["Credentials", "Model", "default_name", "key_variables", "recover", "resolve", "usable"]

OUTPUT_TOKENS_HOSTED = 16_000
OUTPUT_TOKENS_UNKNOWN = 4096
OUTPUT_TOKENS_MIN = 16  # the Responses API takes no less, and OpenRouter rounds up to it
SILENCE_MS = 600_000  # hidden reasoning, or a local model reading a long prompt, takes minutes
_LOCAL_MODELS_SHOWN_MAX = 8


class Model(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Stored with a tree, so it holds no secret."""

    name: str  # provider/model
    base_url: str
    api: Api = "openai-chat"
    dialect: Dialect = Dialect()
    price: Price | None = None  # None: unpriced
    context_tokens: int | None = None
    max_output_tokens: int = OUTPUT_TOKENS_UNKNOWN
    built_in: bool = False
    silence_ms: int = SILENCE_MS  # how long a stream may go without progress
    key_source: str = ""
    key_digest: str | None = None  # None: it needs no key
    # Where to find the key again. A key command is not stored, as it may spell the key out.
    config_path: str = ""

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def id(self) -> str:
        """The name that the server knows."""
        return self.name.partition("/")[2]

    @property
    def context_max(self) -> int:
        """For arithmetic: an unknown context is as good as endless."""
        return self.context_tokens or 10**9

    @property
    def output_margin(self) -> int:
        """Output tokens that a hold must allow beyond the cap."""
        return self.dialect.output_margin


async def resolve(
    name: str | None, config: Config, environment: Mapping[str, str], config_path: Path
) -> tuple[Model, Credentials]:
    name = default_name(name, config, environment)
    if name is None:
        raise Refusal("no_key", await _ways_to_start(config, environment, config_path))
    provider, _, model_id = name.partition("/")
    endpoint = await endpoints.find(provider, config, environment, config_path)
    if provider == OLLAMA:
        facts = await ollama.serve(endpoint, model_id)
    else:
        facts = (await _look_up([name], config))[name]
    return _model(name, endpoint, facts, config, config_path), endpoint.credentials


def default_name(chosen: str | None, config: Config, environment: Mapping[str, str]) -> str | None:
    """The chosen model's full name; else that of the first provider that has a key."""
    if chosen is None:
        chosen = next((p for p in BUILT_IN if _has_key(p, config, environment)), None)
    return None if chosen is None else _full_name(chosen.strip())


async def recover(model: Model, environment: Mapping[str, str]) -> Credentials | None:
    """A stored model's credentials, if this environment or the config gives the same key."""
    route = route_to(model.base_url, environment, direct_if_local=model.provider == OLLAMA)
    if model.key_digest is None:
        return Credentials(route=route)
    key = environment.get(model.key_source, "").strip()
    found = Credentials(key if key.isascii() else "")
    if found.digest != model.key_digest:
        with contextlib.suppress(Refusal):
            path = Path(model.config_path)
            config = await trio.to_thread.run_sync(load, path)
            found = (await endpoints.find(model.provider, config, environment, path)).credentials
    return structs.replace(found, route=route) if found.digest == model.key_digest else None


def key_variables(config: Config) -> frozenset[str]:
    """Every environment variable that may hold a provider's key."""
    usual = (name for provider in BUILT_IN.values() for name in provider.key_variables)
    named = (provider.api_key_env for provider in config.providers.values())
    return frozenset(filter(None, (*usual, *named)))


async def usable(config: Config, environment: Mapping[str, str]) -> list[Model]:
    """The models that a run could use now. Only Ollama is asked, and it loads nothing."""
    names = [config.model, environment.get("OUTLAY_MODEL"), config.helper_model, *config.models]
    names += [f"{provider}/{id}" for provider, row in BUILT_IN.items() for id in row.models]
    by_provider: dict[str, dict[str, None]] = {}
    for name in filter(None, names):
        with contextlib.suppress(Refusal):
            name = _full_name(name.strip())
            by_provider.setdefault(name.partition("/")[0], {})[name] = None
    by_provider.setdefault(OLLAMA, {})
    models = []
    for provider, wanted in by_provider.items():
        try:
            endpoint = await endpoints.find(provider, config, environment, Path())
        except Refusal:
            continue
        if provider == OLLAMA:
            served = await ollama.installed(endpoint)
            found = {f"{OLLAMA}/{model_id}": facts for model_id, facts in served.items()}
        else:
            found = await _look_up(wanted, config)
        models += [_model(name, endpoint, facts, config, Path()) for name, facts in found.items()]
    return models


def _has_key(provider: str, config: Config, environment: Mapping[str, str]) -> bool:
    """Whether a provider with a default model has a key, as far as shows without running one."""
    settings = config.providers.get(provider, ProviderConfig())
    variables = endpoints.key_variables_of(provider, settings)
    keyed = settings.api_key_command or first_set(variables, environment)
    return bool(keyed and BUILT_IN[provider].models)


def _full_name(name: str) -> str:
    """`provider/model`. A built-in provider's name alone means its default model."""
    provider, _, model_id = name.partition("/")
    if not name.isprintable():
        raise Refusal("no_model", f"{name!r} is not a model's name")
    if provider and model_id:
        return name
    if provider in BUILT_IN and BUILT_IN[provider].models:
        return f"{provider}/{BUILT_IN[provider].models[0]}"
    meant = next((f"{p}/{name}" for p, row in BUILT_IN.items() if name in row.models), None)
    example = f"did you mean {meant}?" if meant else "`outlay models` lists some"
    raise Refusal("no_model", f"write the model {name!r} as provider/model; {example}")


async def _look_up(names: Collection[str], config: Config) -> dict[str, Facts]:
    listings = {}
    for name in names:
        provider, _, model_id = name.partition("/")
        table = BUILT_IN[provider].price_table if provider in BUILT_IN else None
        if table and not config.models.get(name, ModelConfig()).usd_per_million:
            listings[name] = table, model_id
    found = await facts_of(listings.values())
    return {name: found[listings[name]] if name in listings else (None, None) for name in names}


def _model(name: str, endpoint: Endpoint, facts: Facts, config: Config, config_path: Path) -> Model:
    provider = name.partition("/")[0]
    settings = config.providers.get(provider, ProviderConfig())
    overrides = config.models.get(name, ModelConfig())
    price, context = facts
    if overrides.usd_per_million:
        price = Price.configured(overrides.usd_per_million)
    if provider == OLLAMA and context and overrides.context_tokens:
        context = min(context, overrides.context_tokens)  # it would silently drop the excess
    else:
        context = overrides.context_tokens or context
    hosted = provider in BUILT_IN and provider != OLLAMA
    output = OUTPUT_TOKENS_HOSTED if hosted else OUTPUT_TOKENS_UNKNOWN
    output = overrides.max_output_tokens or min(output, context // 4 if context else output)
    changes = {
        "output_cap_field": settings.output_cap_field,
        "cache_control": settings.prompt_caching,
        "output_margin": overrides.output_margin_tokens,
    }
    dialect = dialect_of(name, endpoint.api, urlsplit(endpoint.base_url).netloc)
    return Model(
        name=name,
        base_url=endpoint.base_url,
        api=endpoint.api,
        dialect=structs.replace(dialect, **{k: v for k, v in changes.items() if v is not None}),
        price=price,
        context_tokens=context,
        max_output_tokens=max(output, OUTPUT_TOKENS_MIN),
        built_in=provider in BUILT_IN,
        silence_ms=SILENCE_MS
        if settings.timeout is None
        else amounts.parse(settings.timeout, "time"),
        key_source=endpoint.key_source,
        key_digest=endpoint.credentials.digest,
        config_path=str(config_path),
    )


async def _ways_to_start(config: Config, environment: Mapping[str, str], config_path: Path) -> str:
    variables = ", ".join(row.key_variables[0] for row in BUILT_IN.values() if row.models)
    ways = [f"set one of {variables}"]
    ready = [model.name for model in await usable(config, environment)]
    if ready:
        shown = ", ".join(ready[:_LOCAL_MODELS_SHOWN_MAX])
        ways.append(f"pass --model with one that needs no more set-up: {shown}")
    else:
        ways.append("start Ollama and pass --model ollama/NAME")
    own = [provider for provider in config.providers if provider not in BUILT_IN]
    if own:
        ways.append(f"pass --model {own[0]}/NAME, or set `model` in {config_path}")
    else:
        ways.append(f"name a server of your own under [providers] in {config_path}")
    ways.append("run `outlay demo`, which needs no key")
    return "\n  - ".join(["no model is chosen and no key is set. To get going:", *ways])
