"""The proxy and the trusted certificates that a person's variables set for a server."""

import contextlib
import ipaddress
import os
import re
import ssl
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

_PROXY_VARIABLES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")  # in either case


class Route(NamedTuple):
    """How to reach a server."""

    proxy: str | None = None
    ca_file: str | None = None
    ca_folder: str | None = None


def is_proxy_variable(name: str) -> bool:
    return name.lower() in _PROXY_VARIABLES


def first_set(names: tuple[str, ...], environment: Mapping[str, str]) -> tuple[str, str] | None:
    """The first of these variables that is not blank, and its value."""
    for name in names:
        if value := environment.get(name, "").strip():
            return name, value
    return None


def route_to(url: str, environment: Mapping[str, str], *, direct_if_local: bool = False) -> Route:
    """The proxy and the trusted certificates that this environment sets for `url`."""

    def setting(*names: str) -> str | None:
        found = first_set(names, environment)
        return found[1] if found else None

    parts = urlsplit(url)
    scheme = parts.scheme
    host = parts.hostname or ""
    proxy = setting(f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    exempt = (setting("no_proxy", "NO_PROXY") or "").replace(",", " ").split()
    if direct_if_local:
        exempt += ["localhost", "127.0.0.0/8", "::1"]
    port = parts.port or (443 if scheme == "https" else 80)
    if proxy and _is_exempt(host, port, exempt):
        proxy = None
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    trusted = map(setting, ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    here = environment.get("PWD", "")
    return Route(proxy, *(path and os.path.join(here, path) for path in trusted))


def _is_exempt(host: str, port: int, entries: list[str]) -> bool:
    """The standard library matches names, but knows no networks, `*.name` or `[address]`."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    for entry in entries:
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        if proxy_bypass_environment(f"{host}:{port}", {"no": re.sub(r"^\*\.|[][]", "", entry)}):
            return True
    return False


def tls_context(route: Route) -> ssl.SSLContext:
    """This blocks. Raises OSError or ValueError if the certificates cannot be loaded."""
    if route.ca_file or route.ca_folder:
        return ssl.create_default_context(cafile=route.ca_file, capath=route.ca_folder)
    import httpx2  # it knows each platform's trust store

    return httpx2.create_ssl_context(trust_env=False)  # the daemon's variables do not count
