"""Where keys may be, and finding a stored model's key again."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import trio
from msgspec import structs

from outlay_protocol.errors import Refusal
from outlayd.config import Config, load
from outlayd.providers import endpoints
from outlayd.providers.catalog import BUILT_IN, OLLAMA
from outlayd.providers.credentials import Credentials, route_to
from outlayd.providers.models import Model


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
