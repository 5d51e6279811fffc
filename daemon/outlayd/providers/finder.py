"""From a model's name to the model, as one client's environment and the config give it."""

import contextlib
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from msgspec import structs

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd.config import Config, ModelConfig, ProviderConfig
from outlayd.providers import endpoints, ollama
from outlayd.providers.catalog import BUILT_IN, OLLAMA, dialect_of
from outlayd.providers.credentials import Credentials
from outlayd.providers.endpoints import Endpoint
from outlayd.providers.models import OUTPUT_TOKENS_MIN, OUTPUT_TOKENS_UNKNOWN, SILENCE_MS, Model
from outlayd.providers.pricing.price_lookup import Facts, facts_of
from outlayd.providers.pricing.prices import Price
from outlayd.routes import first_set
from outlayd.workspace.trust import Trust

OUTPUT_TOKENS_HOSTED = 16_000
_LOCAL_MODELS_SHOWN_MAX = 8


class Finder:
    def __init__(
        self,
        home: Home,
        config: Config,
        environment: Mapping[str, str],
        directory: str | None = None,
    ) -> None:
        """`directory` is that of the work which the model is for."""
        self._home = home
        self._config = config
        self._environment = environment
        self._trust = Trust(home, environment, directory)

    async def resolve(self, chosen: str | None) -> tuple[Model, Credentials]:
        name = self.name_for(chosen)
        if name is None:
            raise Refusal("no_key", await self._ways_to_start())
        provider, _, model_id = name.partition("/")
        endpoint = await self._endpoint(provider)
        if provider == OLLAMA:
            facts = await ollama.serve(endpoint, model_id)
        else:
            facts = (await self._look_up([name]))[name]
        return self._model(name, endpoint, facts), endpoint.credentials

    def name_for(self, chosen: str | None) -> str | None:
        """The full name of the chosen model, the usual one, or that of a provider with a key."""
        if chosen is None:
            usual = self._config.model or self._environment.get("OUTLAY_MODEL")
            chosen = usual or next(filter(self._has_key, BUILT_IN), None)
        return None if chosen is None else _full_name(chosen.strip())

    async def usable(self) -> list[Model]:
        """The models that a run could use now. Only Ollama is asked, and it loads nothing."""
        config = self._config
        names = [config.model, self._environment.get("OUTLAY_MODEL"), config.helper_model]
        names += config.models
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
                endpoint = await self._endpoint(provider)
            except Refusal:
                continue
            if provider == OLLAMA:
                served = await ollama.installed(endpoint)
                found = {f"{OLLAMA}/{model_id}": facts for model_id, facts in served.items()}
            else:
                found = await self._look_up(wanted)
            models += [self._model(name, endpoint, facts) for name, facts in found.items()]
        return models

    async def _endpoint(self, provider: str) -> Endpoint:
        return await endpoints.find(provider, self._config, self._trust)

    def _has_key(self, provider: str) -> bool:
        """Whether a provider with a default model has a key, without running a command for it."""
        settings = self._config.providers.get(provider, ProviderConfig())
        variables = endpoints.key_variables_of(provider, settings)
        keyed = settings.api_key_command or first_set(variables, self._environment)
        return bool(keyed and BUILT_IN[provider].models)

    async def _look_up(self, names: Collection[str]) -> dict[str, Facts]:
        listings = {}
        for name in names:
            provider, _, model_id = name.partition("/")
            table = BUILT_IN[provider].price_table if provider in BUILT_IN else None
            if table and not self._config.models.get(name, ModelConfig()).usd_per_million:
                listings[name] = f"{table}/{model_id}"
        found = await facts_of(listings.values(), self._home.state / "prices.json")
        return {name: found[listings[name]] if name in listings else (None, None) for name in names}

    def _model(self, name: str, endpoint: Endpoint, facts: Facts) -> Model:
        provider = name.partition("/")[0]
        settings = self._config.providers.get(provider, ProviderConfig())
        overrides = self._config.models.get(name, ModelConfig())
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
        )

    async def _ways_to_start(self) -> str:
        variables = ", ".join(row.key_variables[0] for row in BUILT_IN.values() if row.models)
        ways = [f"set one of {variables}"]
        ready = [model.name for model in await self.usable()]
        if ready:
            shown = ", ".join(ready[:_LOCAL_MODELS_SHOWN_MAX])
            ways.append(f"pass --model with one that needs no more set-up: {shown}")
        else:
            ways.append("start Ollama and pass --model ollama/NAME")
        own = [provider for provider in self._config.providers if provider not in BUILT_IN]
        if own:
            ways.append(f"pass --model {own[0]}/NAME, or set `model` in {self._home.config}")
        else:
            ways.append(f"name a server of your own under [providers] in {self._home.config}")
        ways.append("run `outlay demo`, which needs no key")
        return "\n  - ".join(["no model is chosen and no key is set. To get going:", *ways])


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
