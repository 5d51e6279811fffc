import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import structlog
import trio

from outlay import Client, DaemonUnavailable
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd import clock
from outlayd.workspace import homes
from outlayd.workspace.sandbox import bubblewrap
from tests.providers.support import refusing_address
from tests.support.clock import WallClock
from tests.support.provider import Provider
from tests.support.world import World


@pytest.fixture(autouse=True, scope="session")
def registry(tmp_path_factory):
    """Daemons in the tests' own process keep out of the user's list of homes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(homes, "REGISTRY", tmp_path_factory.mktemp("registry"))
        yield


@pytest.fixture
def scratch():
    """Not under pytest's own folder, whose path is too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="outlay-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def wall_clock(monkeypatch):
    wall = WallClock()
    monkeypatch.setattr(clock, "now", wall.now)
    return wall


@pytest.fixture
def log():
    """A test fails if its daemon logs an exception."""
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.processors.format_exc_info, _shown, capture])
    yield capture.entries
    structlog.reset_defaults()
    assert [entry["event"] for entry in capture.entries if "exception" in entry] == []


def _shown(logger, level, entry):
    print(entry.get("exception", ""), end="")
    return entry


@pytest.fixture
async def provider(nursery):
    return await Provider().start(nursery)


@pytest.fixture
async def cold(scratch, log, provider, nursery):
    """A world with no daemon yet."""
    with refusing_address() as nowhere:
        world = World(scratch, provider, nursery, nowhere)
        yield world
        world.client.close()
        if world.daemon is None:
            with contextlib.suppress(DaemonUnavailable):
                os.kill(Client(world.home, environment={}, start=False).hello().pid, signal.SIGKILL)


@pytest.fixture
async def world(cold):
    await cold.start()
    return cold


@pytest.fixture(scope="session")
def needs_sandbox(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    try:
        trio.run(bubblewrap.check, Home(state / "config.toml", state))
    except Refusal as refusal:
        if shutil.which("bwrap") and "may not make its namespaces" not in refusal.message:
            raise
        pytest.skip("bubblewrap is not installed, or cannot run here")
