"""The daemon as a process: its lock, its log, its signals.

Until it is serving, it writes why it cannot to standard error, which the client that started it
reads. Closing standard error then tells that client that the socket is ready.
"""

import fcntl
import gc
import logging
import logging.handlers
import os
import resource
import signal
import sys
from contextlib import suppress

import structlog
import trio

from outlay_protocol import __version__
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd.daemon import Daemon
from outlayd.store import damage

LOG_BYTES_MAX = 5 * 2**20
LOGS_KEPT = 3
YOUNG_OBJECTS = 10_000  # most of a turn's garbage is gone before a collection sees it
OPEN_FILES = 10_240  # a model call in flight takes one


def main(home: Home, *, foreground: bool) -> int:
    try:
        home.make_private()
        with home.lock.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if foreground:
                    print("the daemon is already running", file=sys.stderr)
                return 0  # or a service manager would start it again and again
            _log_to(home)
            _allow_open_files()
            gc.freeze()  # modules never die, so collections need not look at them
            gc.set_threshold(YOUNG_OBJECTS)
            daemon = Daemon(home, dict(os.environ))
            trio.run(_run, daemon, home, foreground)
    except Refusal as refusal:
        print(refusal.message, file=sys.stderr)
        return 1
    except Exception as error:  # noqa: BLE001 - the top of the process
        structlog.get_logger().exception("daemon failed")
        cause = damage.found(error, home.database) or f"internal error; see {home.log}"
        print(cause, file=sys.stderr)
        return 1
    return 0


async def _run(daemon: Daemon, home: Home, foreground: bool) -> None:
    log = structlog.get_logger()

    async def stop_on_signal() -> None:
        async for _ in signals:
            daemon.shut_down()

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as listening:
            async with trio.open_nursery() as serving:
                await serving.start(daemon.serve)
                listening.start_soon(stop_on_signal)
                if not foreground:
                    with open(os.devnull, "w") as nowhere:
                        os.dup2(nowhere.fileno(), sys.stderr.fileno())
                log.info("started", version=__version__, pid=os.getpid(), socket=str(home.socket))
            listening.cancel_scope.cancel()
    log.info("stopped")


def _log_to(home: Home) -> None:
    handler = logging.handlers.RotatingFileHandler(
        home.log, maxBytes=LOG_BYTES_MAX, backupCount=LOGS_KEPT, encoding="utf-8"
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, format="%(message)s")
    logger = logging.getLogger("outlayd")
    logger.setLevel(logging.INFO)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,  # without locals, which may hold a key
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda: logger,
    )


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        most = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
