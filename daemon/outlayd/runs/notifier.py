"""`notify_command`: each new inbox item, as JSON on a command's standard input."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError

import structlog
import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.framing import line
from outlay_protocol.status import InboxItem
from outlayd import config
from outlayd.store.store import Store

TIMEOUT_S = 30
QUEUED_MAX = 1000


class Notifier:
    """One at a time, once the item is on disk. The inbox has the item whatever the command does."""

    def __init__(self, store: Store, config_path: Path) -> None:
        self._store, self._config_path = store, config_path
        self._queue, self._queued = trio.open_memory_channel[tuple[InboxItem, dict[str, str]]](
            QUEUED_MAX
        )

    def tell(self, item: InboxItem, environment: dict[str, str]) -> None:
        with suppress(trio.WouldBlock):
            self._queue.send_nowait((item, environment))

    async def run(self) -> None:
        async for item, environment in self._queued:
            try:
                if command := config.load(self._config_path).notify_command:
                    await self._store.commit()
                    with trio.fail_after(TIMEOUT_S):
                        await _run(command, item, environment)
            except (Refusal, OSError, ValueError, trio.TooSlowError, CalledProcessError) as error:
                structlog.get_logger().warning("notify_command failed", error=type(error).__name__)


async def _run(command: str, item: InboxItem, environment: dict[str, str]) -> None:
    async def kill(process: trio.Process) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    await trio.run_process(
        ["/bin/sh", "-c", command],
        stdin=line(item),
        stdout=DEVNULL,
        stderr=DEVNULL,
        env=environment,
        start_new_session=True,
        deliver_cancel=kill,
    )
