"""`notify_command`: each new inbox item, as JSON on a command's standard input."""

from collections.abc import Mapping
from contextlib import suppress

import structlog
import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.framing import line
from outlay_protocol.paths import Home
from outlay_protocol.status import InboxItem
from outlayd import config
from outlayd.store.store import Store
from outlayd.workspace import processes
from outlayd.workspace.configured import Configured
from outlayd.workspace.trust import Trust

TIMEOUT_S = 30
QUEUED_MAX = 1000


class Notifier:
    """One at a time, once the item is on disk. The inbox has the item whatever the command does."""

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self._home = home
        self._queue, self._queued = trio.open_memory_channel[tuple[InboxItem, Mapping[str, str]]](
            QUEUED_MAX
        )

    def tell(self, item: InboxItem, environment: Mapping[str, str]) -> None:
        with suppress(trio.WouldBlock):
            self._queue.send_nowait((item, environment))

    async def run(self) -> None:
        async for item, environment in self._queued:
            try:
                if command := config.load(self._home.config).notify_command:
                    await self._store.commit()
                    with trio.fail_after(TIMEOUT_S):
                        await _run(command, item, Trust(self._home, environment, item.directory))
            except (Refusal, OSError, ValueError, trio.TooSlowError) as error:
                structlog.get_logger().warning("notify_command failed", error=type(error).__name__)


async def _run(command: str, item: InboxItem, trust: Trust) -> None:
    configured = await trio.to_thread.run_sync(Configured, command, trust)
    async with configured.running(stdin=processes.PIPE) as process:
        assert process.stdin
        with suppress(trio.BrokenResourceError):  # it need not read the item
            await process.stdin.send_all(line(item))
        await process.stdin.aclose()
        if status := await process.wait():
            structlog.get_logger().warning("notify_command failed", status=status)
