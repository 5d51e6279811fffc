"""The socket, and a task for each connection."""

import socket
from pathlib import Path

import structlog
import trio

from outlay_protocol.framing import Error, Hello, line
from outlayd.drain import Drain
from outlayd.server.connection import Connection
from outlayd.server.dispatch import Dispatcher

CONNECTIONS_MAX = 512


class Listener:
    def __init__(self, hello: Hello, dispatcher: Dispatcher, drain: Drain) -> None:
        self._hello = hello
        self._dispatcher = dispatcher
        self._drain = drain
        self._connections = 0

    async def serve(self, path: Path, task_status: trio.TaskStatus[object]) -> None:
        path.unlink(missing_ok=True)
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(str(path))
        path.chmod(0o600)
        listening.listen(CONNECTIONS_MAX)
        listeners = [trio.SocketListener(listening)]
        await trio.serve_listeners(self._serve_client, listeners, task_status=task_status)

    async def _serve_client(self, stream: trio.SocketStream) -> None:
        self._connections += 1
        try:
            if self._connections > CONNECTIONS_MAX:
                busy = f"the daemon already has {CONNECTIONS_MAX} connections"
                await stream.send_all(line(Error(None, "limit_reached", busy)))
            else:
                await Connection(stream, self._dispatcher, self._drain).serve(self._hello)
        except Exception:  # noqa: BLE001 - the top of a task
            structlog.get_logger().exception("connection failed")
        finally:
            self._connections -= 1
