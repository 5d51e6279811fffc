"""What people do all day fits in the sandbox, and a runaway does not."""

from pathlib import Path

import pytest

from outlay import Refused
from outlay_protocol import commands
from outlayd.workspace import processes
from outlayd.workspace.sandbox import bubblewrap, shared
from tests.confinement.support import program, put, shell
from tests.support.provider import delegate, say, use

pytestmark = pytest.mark.usefixtures("needs_sandbox")
MIB = 2**20
THREADS = "import threading; [threading.Timer(5, int).start() for _ in range(900)]"


async def test_a_sessions_commands_share_tmp_and_another_session_does_not(machine):
    status = await machine.prompt(shell("echo one > /tmp/build.log"), shell("cat /tmp/build.log"))
    assert machine.results[1].startswith("one\n")
    await machine.prompt(shell("cat /tmp/build.log"), session=status.session)
    assert machine.results[0].startswith("one\n")
    await machine.prompt(shell("cat /tmp/build.log"))
    assert "No such file" in machine.results[0]


async def test_helpers_share_one_loopback(machine):
    steps = {
        "server": "/usr/bin/python3 -m http.server -b 127.0.0.1 8123 & "
        "until [ -e /tmp/got ]; do sleep 0.02; done",
        "client": "until curl -s localhost:8123/f1.txt > got; do sleep 0.02; done; touch /tmp/got",
    }

    def script(turn):
        if turn.step:
            return say("done")
        if turn.task == "go":
            return delegate(*steps, tools=["shell"])
        return use(shell(steps[turn.task], timeout_s=30))

    machine.world.provider.script = script
    await machine.world.run(access="workspace")
    assert (machine.work / "got").read_text().startswith("file 1")


async def test_caches_last_for_the_project_and_the_persons_own_are_untouched(machine):
    own = put(machine.user / ".cache/pip/entry", "the person's")
    write = "for c in ~/.cache/pip $npm_config_cache; do mkdir -p $c; echo kept > $c/entry; done"
    read = shell("cat $XDG_CACHE_HOME/pip/entry $npm_config_cache/entry")
    await machine.prompt(shell(write))
    await machine.world.restart()
    await machine.prompt(read)
    assert machine.results[0].startswith("kept\nkept\n")
    other = put(machine.world.root / "other/file").parent
    await machine.prompt(read, directory=str(other))
    assert "kept" not in machine.results[0]
    assert own.read_text() == "the person's"
    assert not (machine.user / ".npm").exists()


@pytest.mark.parametrize("access", ["workspace", "full"])
async def test_nothing_waits_for_an_editor_a_pager_or_a_password(machine, access):
    waits = program(machine.user / "bin/waits", "sleep 600")
    machine.variables |= dict.fromkeys(("EDITOR", "PAGER", "GIT_ASKPASS"), str(waits))
    machine.run_outside(
        "git init -q; git add .; git commit -qm first; git config core.editor waits"
    )
    await machine.prompt(
        shell("git commit --allow-empty"),
        shell("printf 'protocol=https\\nhost=git.test\\n' | git credential fill"),
        shell("$EDITOR file"),
        shell("git --paginate log --format=%s"),
        access=access,
    )
    assert all("Nobody can type here" in result for result in machine.results[:3])
    assert machine.results[3].startswith("first")


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("tail /dev/zero", "more than 200 MiB of memory"),
        (
            "for i in 1 2 3; do head -c 90M /dev/zero | (cat; sleep 30) | tail & done; wait",
            "memory",
        ),
        ("while :; do sleep 30 & done", "more than 100 processes"),
        (f'/usr/bin/python3 -c "{THREADS}"', "more than 800 threads"),
        ("while :; do cat /dev/zero >> /tmp/log; done 2> /dev/null", "filled /tmp"),
        ("cat /dev/zero > /dev/shm/log", "filled /tmp"),
        ("cat /dev/zero > ~/log", "which holds 25 MiB"),
    ],
)
async def test_a_runaway_ends_with_a_message_and_work_goes_on(machine, monkeypatch, command, says):
    monkeypatch.setattr(shared, "memory_bytes", lambda: 400 * MIB)
    monkeypatch.setattr(bubblewrap, "PROCESSES_MAX", 100)
    unstoppable = f"kill -STOP 1; kill -9 1; {command}"
    status = await machine.prompt(
        shell(unstoppable, timeout_s=30), shell("rm -f /tmp/log; echo on")
    )
    assert says in machine.results[0]
    assert machine.results[1].startswith("on\n")
    assert status.state == "done"


async def test_memory_that_processes_share_counts_once(machine, monkeypatch):
    monkeypatch.setattr(shared, "memory_bytes", lambda: 400 * MIB)
    forking = "import os, time; x = b'x' * 80_000_000; os.fork(); os.fork(); time.sleep(0.3)"
    await machine.prompt(shell(f'/usr/bin/python3 -c "{forking}"'))
    assert machine.results[0].startswith("[Exit status 0]")


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("bwrap: setting up uid map: Permission denied", "/etc/apparmor.d/bwrap"),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "/etc/apparmor.d/bwrap"),
        ("bwrap: Unknown option --size", "too old"),
        (None, "not installed"),
    ],
)
async def test_a_bubblewrap_that_cannot_work_is_explained(machine, monkeypatch, said, remedy):
    fake = said and str(program(machine.user / "bwrap", f"echo '{said}' >&2; exit 1"))
    real = processes.system_program
    with monkeypatch.context() as broken:
        broken.setattr(
            processes, "system_program", lambda name: fake if name == "bwrap" else real(name)
        )
        broken.setattr(bubblewrap, "_has_worked", False)
        with pytest.raises(Refused, match=remedy):
            await machine.prompt()
        assert not (await machine.prompt(access="ask")).sandboxed
    assert (await machine.prompt()).sandboxed


async def test_deleting_a_session_frees_its_tmp(machine):
    status = await machine.prompt(shell("touch /tmp/x"))
    assert len(tmp_filesystems()) == 1
    await machine.world.call(commands.DeleteSession(session=status.session))
    assert tmp_filesystems() == []


def tmp_filesystems():
    """The mount namespaces that this process keeps alive."""
    links = (str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir())
    return [link for link in links if "mnt:[" in link]


@pytest.mark.parametrize("access", ["workspace", "full"])
async def test_an_editor_that_is_called_by_name_ends_at_once_unless_it_needs_no_one(
    machine, access
):
    program(machine.user / "bin/vim", "case $1 in -es) echo scripted;; *) sleep 600;; esac")
    await machine.prompt(shell("true && vim f1.txt"), shell("vim -es f1.txt"), access=access)
    assert "Nobody can type here" in machine.results[0]
    assert machine.results[1].startswith("scripted")


async def test_what_the_sandbox_kept_git_from_doing_is_explained(machine):
    put(machine.work / "package/code")
    machine.run_outside(
        "git init -q; git add .; git commit -qm one; git branch old; "
        "echo > f1.txt; git commit -qam two"
    )
    status = await machine.prompt(
        shell("git checkout old"), directory=str(machine.work / "package")
    )
    assert b"do not switch branches" in machine.world.provider.turns[0].exchange.body
    assert "The sandbox lets commands change only" in machine.results[0]
    assert "may not match the current branch" in status.notes[0]
