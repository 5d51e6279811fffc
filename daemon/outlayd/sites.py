"""A host that the sandbox may reach, as people write it in `sandbox.allow_hosts`."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

_WEB_PORTS = (80, 443)
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NAME_CHARS_MAX = 253


class Site(NamedTuple):
    host: str  # a name in ASCII, `*.` and a name, or an address
    port: int | None  # None for the web's two

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def is_local(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"

    def covers(self, other: "Site") -> bool:
        if other.port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        is_below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return is_below or other.host == self.host

    def as_asked_about(self) -> "Site":
        """Whoever allows a web site means both of its ports."""
        return Site(self.host, None) if self.port in _WEB_PORTS and not self.is_local else self


def parse_site(text: str) -> Site:
    """From a host, `host:port` or a URL with no path. Raises ValueError, which says why."""
    text = text.strip()
    url = urlsplit(text if "://" in text else f"//{text}")
    if "@" in url.netloc or url.path.strip("/") or url.query:
        raise ValueError("give only the host, as all of it is allowed; such as example.com")
    host = (url.hostname or "").removesuffix(".")
    if url.port == 0:
        raise ValueError("a port is from 1 to 65535")
    try:
        address = str(ipaddress.ip_address(host))
    except ValueError:
        name = host.encode("idna").decode()
        if not _NAME.fullmatch(name) or len(name) > _NAME_CHARS_MAX:
            raise ValueError("write it like example.com, *.example.com or localhost:5432") from None
        return Site(name, url.port)
    return Site("localhost" if address in ("127.0.0.1", "::1") else address, url.port)
