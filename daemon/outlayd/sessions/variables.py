"""What is stored of a prompt's variables: those with no secret, and digests of a few others."""

from collections.abc import Mapping

from outlayd.config import Config
from outlayd.metering.keyring import digest_of
from outlayd.routes import is_proxy_variable
from outlayd.workspace.sandbox.variables import matching, usual

# For commands and schedules to run with when there is no client. None of them holds a secret.
_STORED = (
    *("PATH", "HOME", "TMPDIR", "GOPATH", "CARGO_HOME", "GNUPGHOME", "PASSWORD_STORE_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("OUTLAY_MODEL", "OUTLAY_BUDGET", "OUTLAY_HELPER_BUDGET"),
)


def storable(environment: Mapping[str, str]) -> dict[str, str]:
    return usual(environment) | {
        name: value
        for name, value in environment.items()
        if name in _STORED or (is_proxy_variable(name) and "@" not in value)
    }


def digests_of(environment: Mapping[str, str], config: Config) -> dict[str, str | None]:
    """Of the secret variables that MCP servers, the sandbox and the way to providers need."""
    needed = {*config.mcp_variables, *matching(environment, config.sandbox.pass_env)}
    needed.update(filter(is_proxy_variable, environment))
    secret = needed.intersection(environment).difference(storable(environment))
    return {name: digest_of(environment[name]) for name in sorted(secret)}
