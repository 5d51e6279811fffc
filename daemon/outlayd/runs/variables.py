"""A prompt's variables: all of its client's, until a restart leaves only the stored ones.

A secret one is never stored. If the prompt needs it, its digest is, and the variable is taken back
from the daemon or a later client that has the same value.
"""

from collections.abc import Collection, Mapping

from outlay_protocol.errors import Refusal
from outlayd.config import Config
from outlayd.providers.credentials import Credentials
from outlayd.routes import PROXY_VARIABLES, Route, route_to
from outlayd.tools.base import printable
from outlayd.workspace.sandbox.variables import matching, usual

# For commands and schedules to run with when there is no client. None of them holds a secret.
_STORED = (
    *("PATH", "HOME", "TMPDIR", "GOPATH", "CARGO_HOME", "GNUPGHOME", "PASSWORD_STORE_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("OUTLAY_MODEL", "OUTLAY_BUDGET", "OUTLAY_HELPER_BUDGET"),
)
_SECRET_CHARS_MIN = 8


def _is_proxy(name: str) -> bool:
    return name.lower() in PROXY_VARIABLES


def storable(environment: Mapping[str, str]) -> dict[str, str]:
    return usual(environment) | {
        name: value
        for name, value in environment.items()
        if name in _STORED or (_is_proxy(name) and "@" not in value)
    }


def _digest(value: str) -> str | None:
    return Credentials(printable(value)).digest


def digests_of(environment: Mapping[str, str], config: Config) -> dict[str, str | None]:
    """Of the secret variables that MCP servers, the sandbox and the way to providers need."""
    needed = {*config.mcp_variables, *matching(environment, config.sandbox.pass_env)}
    needed.update(filter(_is_proxy, environment))
    secret = needed.intersection(environment).difference(storable(environment))
    return {name: _digest(environment[name]) for name in sorted(secret)}


class Variables:
    def __init__(self, values: Mapping[str, str], digests: Mapping[str, str | None]) -> None:
        self.values = values
        self._digests = digests

    @property
    def missing(self) -> list[str]:
        return [name for name in self._digests if name not in self.values]

    def take_back_from(self, offered: Mapping[str, str]) -> None:
        same = [n for n in self.missing if n in offered and _digest(offered[n]) == self._digests[n]]
        self.values = {**self.values, **{name: offered[name] for name in same}}

    def route_to(self, url: str, *, direct_if_local: bool = False) -> Route:
        """Raises Refusal, with the variable's name, if the way is through a missing proxy."""
        stand_ins = {name: f"missing://{name}" for name in self.missing if _is_proxy(name)}
        route = route_to(url, {**self.values, **stand_ins}, direct_if_local=direct_if_local)
        if route.proxy and route.proxy in stand_ins.values():
            raise Refusal("no_key", f"{route.proxy.removeprefix('missing://')} is needed again")
        return route

    def without_keys(self, names: Collection[str], keys: Collection[str]) -> dict[str, str]:
        """Less each variable that is named for a provider's key, or holds one."""
        secrets = {*keys, *(self.values.get(name, "") for name in names)}
        secrets = {secret for secret in secrets if len(secret) >= _SECRET_CHARS_MIN}
        return {
            name: value
            for name, value in self.values.items()
            if name not in names and not any(secret in value for secret in secrets)
        }
