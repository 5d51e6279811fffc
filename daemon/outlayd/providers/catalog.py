"""The built-in providers, and how servers differ. Adding a provider is adding a row."""

from typing import Any

from msgspec import Struct, structs

from outlayd.config import Api


class Dialect(Struct, frozen=True, omit_defaults=True):
    """How one server departs from its wire format. The defaults suit a server we do not know."""

    output_cap_field: str = "max_tokens"  # Chat Completions only; the others have one spelling
    cache_control: bool = False  # it caches a prompt only when asked to
    key_header: str | None = None  # where it may want the key, besides `Authorization`
    service_tier: str | None = None  # left out, an account's setting could double the price
    reasoning_field: str | None = None  # every assistant message must have it, if only empty
    foreign_signature: str | None = None  # stands in for the signature of another model's call
    call_id_chars_max: int | None = None
    output_margin: int = 0  # allowance for reasoning that the output cap does not stop


class Provider(Struct, frozen=True):
    api: Api
    base_url: str
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_required: bool = True
    price_table: str | None = None  # its id in genai-prices
    models: tuple[str, ...] = ()  # the current ones; the first is the default
    dialect: Dialect = Dialect()


OLLAMA = "ollama"

_OPENAI = Dialect(
    output_cap_field="max_completion_tokens", service_tier="default", call_id_chars_max=40
)
# These spell the cap `max_tokens` on purpose: DeepSeek and Ollama ignore the newer name.
BUILT_IN = {
    "anthropic": Provider(
        api="anthropic",
        base_url="https://api.anthropic.com",
        url_variables=("ANTHROPIC_BASE_URL",),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        price_table="anthropic",
        models=("claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2", "claude-haiku-5-5"),
        dialect=Dialect(cache_control=True),
    ),
    "openai": Provider(
        api="openai-responses",
        base_url="https://api.openai.com/v1",
        url_variables=("OPENAI_BASE_URL",),
        key_variables=("OPENAI_API_KEY",),
        price_table="openai",
        models=("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna"),
        dialect=_OPENAI,
    ),
    "openrouter": Provider(
        api="openai-chat",
        base_url="https://openrouter.ai/api/v1",
        url_variables=("OPENROUTER_BASE_URL",),
        key_variables=("OPENROUTER_API_KEY",),
        price_table="openrouter",
        models=("anthropic/claude-sonnet-5.6",),
    ),
    "deepseek": Provider(
        api="openai-chat",
        base_url="https://api.deepseek.com",
        url_variables=("DEEPSEEK_BASE_URL",),
        key_variables=("DEEPSEEK_API_KEY",),
        price_table="deepseek",
        models=("deepseek-flash", "deepseek-v4-pro"),
        dialect=Dialect(reasoning_field="reasoning_content"),
    ),
    "gemini": Provider(
        api="openai-chat",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        url_variables=("GEMINI_BASE_URL",),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        price_table="google",
        models=("gemini-3.8-flash", "gemini-4-hydrogen", "gemini-4-neon", "gemini-4-argon"),
        dialect=Dialect(foreign_signature="skip_thought_signature_validator"),
    ),
    OLLAMA: Provider(
        api="openai-chat",
        base_url="http://127.0.0.1:11434/v1",
        url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        key_variables=("OLLAMA_API_KEY",),
        key_required=False,
    ),
}

_ESCAPING_REASONING = {"output_margin": 16_000}
# A provider of the person's own gets the dialect of its host, else of its wire format.
_BY_HOST = {
    **{provider.base_url.split("/")[2]: provider.dialect for provider in BUILT_IN.values()},
    "api.x.ai": Dialect(output_margin=_ESCAPING_REASONING["output_margin"]),
    "api.doubleword.ai": Dialect(output_margin=_ESCAPING_REASONING["output_margin"]),
}
_BY_API = {"anthropic": Dialect(cache_control=True, key_header="x-api-key")}
# A router passes on the ways of whoever serves the model.
_BY_NAME_PREFIX: dict[str, dict[str, Any]] = {
    "openrouter/anthropic/": {"cache_control": True},
    "openrouter/x-ai/": _ESCAPING_REASONING,
}


def dialect_of(name: str, api: Api, host: str) -> Dialect:
    """The dialect of the model `provider/model`, served from `host`."""
    built_in = BUILT_IN.get(name.partition("/")[0])
    dialect = built_in.dialect if built_in else _BY_HOST.get(host) or _BY_API.get(api, Dialect())
    for prefix, changes in _BY_NAME_PREFIX.items():
        if name.startswith(prefix):
            dialect = structs.replace(dialect, **changes)
    return dialect
