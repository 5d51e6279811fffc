import socket

import pytest

from tests.confinement.support import Machine


@pytest.fixture
def machine(world):
    return Machine(world)


@pytest.fixture
def looked_up(monkeypatch):
    """Every name is this machine's."""
    names, real = [], socket.getaddrinfo

    def look_up(host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host
        flags = options.get("flags", arguments[4] if len(arguments) > 4 else 0)
        if name.endswith(".test") and not flags & socket.AI_NUMERICHOST:
            names.append(name)
            host = "127.0.0.1"
        return real(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names
