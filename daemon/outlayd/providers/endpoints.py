"""A provider as the catalog, the environment and config.toml together define it."""

import difflib
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, urlsplit

from msgspec import Struct

from outlay_protocol.errors import Refusal
from outlayd.config import Api, Config, ProviderConfig
from outlayd.providers import credentials as secrets
from outlayd.providers.catalog import BUILT_IN, OLLAMA
from outlayd.providers.credentials import KEY_COMMAND, Credentials
from outlayd.routes import first_set, route_to
from outlayd.workspace.trust import Trust

_URL_SAFE = "%/:@!$&'()*+,;=?"


class Endpoint(Struct, frozen=True):
    api: Api
    base_url: str  # holds no secret
    credentials: Credentials
    key_source: str


async def find(provider: str, config: Config, trust: Trust) -> Endpoint:
    environment = trust.environment
    config_path = trust.home.config
    built_in = BUILT_IN.get(provider)
    settings = config.providers.get(provider)
    if not built_in and not settings:
        known = [*BUILT_IN, *config.providers]
        near = difflib.get_close_matches(provider.lower(), known, n=1)
        hint = f"did you mean `{near[0]}`?" if near else f"known: {', '.join(known)}."
        raise Refusal(
            "no_model",
            f"unknown provider `{provider}`; {hint} "
            f"A server of your own needs a [providers.{provider}] table in {config_path}",
        )
    settings = settings or ProviderConfig()
    table = f"{config_path}: `providers.{provider}"
    url = _url(provider, settings, environment, f"{table}.base_url`")
    path = quote(url.path.rstrip("/"), _URL_SAFE)
    host = secrets.host_of(url)
    port = f":{url.port}" if url.port else ""
    base_url = f"{url.scheme}://{f'[{host}]' if ':' in host else host}{port}{path}"
    login = secrets.login_of(url)
    if login:
        key = ""
        source = "the user and password in the base URL"
        if settings.api_key_env or settings.api_key_command:
            raise Refusal("bad_config", f"{table}` has both a key and a password; keep one")
    else:
        key, source = await _key(provider, settings, trust, table)
    route = route_to(base_url, environment, direct_if_local=provider == OLLAMA)
    api = settings.api or (built_in.api if built_in else "openai-chat")
    return Endpoint(
        api, base_url, Credentials(key, login, quote(url.query, _URL_SAFE), route), source
    )


def key_variables_of(provider: str, settings: ProviderConfig | None) -> tuple[str, ...]:
    if settings and settings.api_key_env:
        return (settings.api_key_env,)
    return BUILT_IN[provider].key_variables if provider in BUILT_IN else ()


def _url(
    provider: str, settings: ProviderConfig, environment: Mapping[str, str], place: str
) -> SplitResult:
    text = settings.base_url
    if text is None and (built_in := BUILT_IN.get(provider)):
        found = first_set(built_in.url_variables, environment)
        place, text = found or (place, built_in.base_url)
    if text is None:
        raise Refusal("bad_config", f"{place} is missing; it is like http://127.0.0.1:8080/v1")
    try:
        url = urlsplit(text.strip())
        if provider == OLLAMA:
            url = _ollama_url(text.strip())
        host = secrets.host_of(url)  # reading the port checks it
        _ = url.port
        if text.strip().isprintable() and re.fullmatch(r"[\w.:%-]+", host):
            return url
    except ValueError:
        pass
    # The text is not quoted, as it may hold a password.
    raise Refusal("bad_config", f"{place} is not a URL like http://127.0.0.1:8080/v1")


def _ollama_url(text: str) -> SplitResult:
    """Ollama's own variable is an address to listen on, and may lack any part of a URL."""
    url = urlsplit(text if "://" in text else f"http://{text}")
    netloc = url.netloc
    if url.hostname in (None, "0.0.0.0", "::"):
        netloc = f"127.0.0.1:{url.port}" if url.port else "127.0.0.1"
    if "://" not in text and url.port is None:
        netloc += f":{urlsplit(BUILT_IN[OLLAMA].base_url).port}"
    return url._replace(netloc=netloc, path=url.path.rstrip("/").removesuffix("/v1") + "/v1")


async def _key(
    provider: str, settings: ProviderConfig, trust: Trust, table: str
) -> tuple[str, str]:
    """The key, and where it came from. With none, where one would come from."""
    variables = key_variables_of(provider, settings)
    found = first_set(variables, trust.environment)
    if settings.api_key_command and not (found and settings.api_key_env):
        place = f"{table}.{KEY_COMMAND}`"
        key = await secrets.key_from_command(settings.api_key_command, trust, place)
        return key, KEY_COMMAND
    if found:
        return secrets.checked_key(found[1], found[0]), found[0]
    if settings.api_key_env and not _is_variable_name(settings.api_key_env):
        raise Refusal("bad_config", f"{table}.api_key_env` takes a variable's name, not the key")
    if settings.api_key_env or (variables and BUILT_IN[provider].key_required):
        raise Refusal("no_key", f"no key for {provider}: set {variables[0]}")
    return "", variables[0] if variables else f"providers.{provider}.api_key_env"


def _is_variable_name(text: str) -> bool:
    """Some keys are identifiers too, but those are long and of mixed case."""
    return text.isidentifier() and (text.isupper() or len(text) < 32)
