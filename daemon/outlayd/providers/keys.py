"""Where keys may be, and finding a stored model's key again."""

import contextlib

import trio
from msgspec import structs

from outlay_protocol.errors import Refusal
from outlayd.config import Config, load
from outlayd.providers import endpoints
from outlayd.providers.catalog import BUILT_IN
from outlayd.providers.credentials import Credentials
from outlayd.providers.models import Model
from outlayd.routes import Route
from outlayd.workspace.trust import Trust


async def recover(model: Model, trust: Trust, route: Route) -> Credentials | None:
    """A stored model's credentials, if these variables or the config give the same key."""
    environment = trust.environment
    if model.key_digest is None:
        return Credentials(route=route)
    key = environment.get(model.key_source, "").strip()
    found = Credentials(key if key.isascii() else "")
    if found.digest != model.key_digest:
        with contextlib.suppress(Refusal):
            config = await trio.to_thread.run_sync(load, trust.home.config)
            found = (await endpoints.find(model.provider, config, trust)).credentials
    return structs.replace(found, route=route) if found.digest == model.key_digest else None


def key_variables(config: Config) -> frozenset[str]:
    """Every environment variable that may hold a provider's key."""
    usual = (name for provider in BUILT_IN.values() for name in provider.key_variables)
    named = (provider.api_key_env for provider in config.providers.values())
    return frozenset(filter(None, (*usual, *named)))
