"""Opening the daemon's socket."""

import socket
from pathlib import Path


def connected_to(path: Path, *, blocking: bool) -> socket.socket:
    """A Unix socket connects at once or not at all, so this never waits."""
    opened = socket.socket(socket.AF_UNIX)
    try:
        opened.setblocking(False)
        opened.connect(str(path))
        opened.setblocking(blocking)
    except OSError:
        opened.close()
        raise
    return opened
