import fcntl
import subprocess
import sys

import pytest
import trio

from outlayd.tools.base import OUTPUT_BYTES_MAX

# Leaves its parent, group and session, ignores SIGTERM, and holds a lock for as long as it lives.
STUBBORN = """
import fcntl, os, signal, sys, time
if os.fork() == 0:
    if sys.platform == "linux":
        os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lock = open("lock", "w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    open("ready", "w").close()
    time.sleep(60)
"""
DAEMON = """
import pathlib, sys, trio
from outlay_protocol.paths import Home
from outlayd.config import SandboxConfig
from outlayd.tools.base import Context
from outlayd.tools.shell import Shell, shell
from outlayd.workspace.workspace import Workspaces
class Person:
    allowed_kinds = ()
workspace = Workspaces(Home.at("../apps/outlay"), None).open(
    1, pathlib.Path.cwd(), sys.argv[1], {"HOME": ".."},
    sandboxed=True, settings=SandboxConfig(), upstream=None, keys=dict,
)
trio.run(shell, Context(workspace, "r_1", {}, Person()), Shell(sys.argv[2]))
"""


@pytest.fixture(params=["full", "workspace"])
def access(request):
    if request.param == "workspace":
        request.getfixturevalue("needs_sandbox")
    return request.param


@pytest.fixture
def either(access, agent):
    """With and without the sandbox."""
    return agent.but(access=access)


@pytest.fixture
def grandchild(project, put):
    class Grandchild:
        start = f"{sys._base_executable} -S stubborn.py; until [ -e ready ]; do sleep 0.01; done"

        def alive(self):
            assert (project / "ready").exists()
            with open(project / "lock") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
            return False

    put("stubborn.py", STUBBORN)
    with subprocess.Popen(["sleep", "60"]) as unrelated:
        yield Grandchild()
        survived = unrelated.poll() is None
        unrelated.kill()
    assert survived


async def until(condition, seconds):
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(0.01)


async def test_output_status_directory_and_closed_stdin(either, project):
    output = await either.call("shell", command="pwd; cat; echo oops >&2; exit 3")
    assert (output.text, output.is_error) == (f"{project}\noops\n[Exit status 3]", True)
    output = await either.call("shell", command="yes | head -1")
    assert (output.text, output.is_error) == ("y\n[Exit status 0]", False)
    assert await either.text("shell", command="kill -9 $$") == "[Exit status 137]"


async def test_the_environment_is_the_sessions(either, home, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", "x")
    text = await either.text("shell", command="env")
    assert "OUTLAY_RUN=r_1\n" in text and f"HOME={home}\n" in text
    assert "MADE_UP_API_KEY" not in text


async def test_long_output_keeps_its_head_and_tail(agent):
    text = await agent.but(access="full").text("shell", command="seq 1000000")
    assert text.startswith("1\n2\n") and text.endswith("\n1000000\n[Exit status 0]")
    assert "[Cut: 6864896 bytes]" in text and len(text) < OUTPUT_BYTES_MAX + 100


async def test_bytes_that_are_not_text_and_colours(agent):
    command = r"printf '\033[31mé\033[0m \351\0'"
    assert await agent.but(access="full").text("shell", command=command) == "é ??\n[Exit status 0]"


async def test_bad_arguments(agent):
    assert "empty" in await agent.refusal("shell", command=" ")
    assert "too long" in await agent.refusal("shell", command="x" * 200_000)
    assert "in seconds" in await agent.refusal("shell", command="true", timeout_s=120_000)


async def test_a_directory_that_is_gone(either, project):
    project.rmdir()
    assert "No such file" in await either.refusal("shell", command="true")


async def test_a_background_child_neither_hangs_the_call_nor_outlives_it(either, grandchild):
    with trio.fail_after(20):
        assert await either.text("shell", command=grandchild.start) == "[Exit status 0]"
    assert not grandchild.alive()


async def test_a_time_out_ends_the_whole_tree(either, grandchild):
    with trio.fail_after(1 + 5):
        command = f"echo so far; {grandchild.start}; sleep 60"
        output = await either.call("shell", command=command, timeout_s=1)
    assert (output.text, output.is_error) == ("so far\n[Timed out after 1 s]", True)
    assert not grandchild.alive()


async def test_cancelling_ends_the_whole_tree(either, project, grandchild):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: either.call("shell", command=f"{grandchild.start}; sleep 60"))
        await until((project / "ready").exists, 20)
        assert grandchild.alive()
        nursery.cancel_scope.cancel()
        cancelled_at = trio.current_time()
    assert trio.current_time() - cancelled_at < 5
    assert not grandchild.alive()


async def test_killing_the_daemon_ends_the_whole_tree(either, project, grandchild):
    arguments = [either.workspace.access, f"{grandchild.start}; sleep 60"]
    with subprocess.Popen([sys.executable, "-c", DAEMON, *arguments], cwd=project) as daemon:
        try:
            await until((project / "ready").exists, 20)
            assert grandchild.alive()
        finally:
            daemon.kill()
    await until(lambda: not grandchild.alive(), 5)
