"""What a session's commands share: one loopback, and one /tmp.

A passing bubblewrap makes a user, a network and a mount namespace, with a tmpfs of bounded size.
The daemon keeps their descriptors, so they last with no process in them. Each command's own
bubblewrap then starts inside them.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import trio

from outlay_protocol.errors import Refusal
from outlayd import clock
from outlayd.workspace import processes

# Each of these in the sandbox is a folder of the one tmpfs.
TEMPORARY = {"/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
IDLE_MAX = 32
IDLE_S_MAX = 24 * 3600
_START_TIMEOUT_S = 30
_NAMESPACES = {"user": "--user", "net": "--net", "mnt": "--mount"}
_DENIED = """\
bubblewrap is installed, but may not make its namespaces ({said}).
On Ubuntu 24.04 and later, AppArmor forbids it until it has a profile:
  printf 'abi <abi/4.0>,\\nprofile bwrap {program} flags=(unconfined) {{\\n  userns,\\n}}\\n' \
| sudo tee /etc/apparmor.d/bwrap
  sudo systemctl reload apparmor
Elsewhere, check the sysctl user.max_user_namespaces, or the container's security settings"""


@cache
def memory_bytes() -> int:
    """The machine's, or its container's."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(machine, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return machine


def temporary_bytes_max() -> int:
    return memory_bytes() // 4


def program(name: str, package: str) -> str:
    if found := processes.system_program(name):
        return found
    raise Refusal("no_sandbox", f"{package} ({name}) is not installed, and the sandbox needs it")


def failure(said: bytes) -> Refusal:
    """From what bubblewrap or nsenter wrote when it could not start."""
    line = " ".join(said.decode(errors="replace").split())[:300]
    if "Unknown option" in line:
        return Refusal("no_sandbox", f"bubblewrap is too old: install 0.10 or later ({line})")
    if any(word in line for word in ("namespace", "uid map", "RTM_NEWADDR")):
        return Refusal("no_sandbox", _DENIED.format(said=line, program=program("bwrap", "")))
    return Refusal("no_sandbox", f"the sandbox did not start: {line or 'it gave no reason'}")


class Space:
    """One session's namespaces."""

    def __init__(self, namespaces: dict[str, int], tmpfs: int, mount_point: str) -> None:
        self._namespaces = namespaces
        self._tmpfs = tmpfs
        self.mount_point = mount_point  # of the tmpfs, within the namespaces

    @classmethod
    async def make(cls, mount_point: Path) -> "Space":
        """The tmpfs covers `mount_point`, an empty folder, for none but the namespaces."""
        place = os.path.realpath(mount_point)
        command = [program("bwrap", "bubblewrap"), "--unshare-user", "--unshare-net"]
        command += ["--dev-bind", "/", "/", "--size", str(temporary_bytes_max()), "--tmpfs", place]
        command += ["/bin/sh", "-c", "echo $$; read _"]
        streams = {"stdin": processes.PIPE, "stdout": processes.PIPE, "stderr": processes.STDOUT}
        said = b""
        with trio.move_on_after(_START_TIMEOUT_S):
            async with processes.running(processes.own(command), pass_fds=(), **streams) as holder:
                assert holder.stdout
                while not said.strip().isdigit() and (more := await holder.stdout.receive_some()):
                    said += more
                if said.strip().isdigit():
                    return cls._of_process(f"/proc/{int(said)}", place)
        raise failure(said)

    @classmethod
    def _of_process(cls, process: str, mount_point: str) -> "Space":
        tmpfs = os.open(f"{process}/root{mount_point}", os.O_RDONLY)
        for name in TEMPORARY.values():
            os.mkdir(name, dir_fd=tmpfs)
            os.chmod(name, 0o1777, dir_fd=tmpfs)
        namespaces = {name: os.open(f"{process}/ns/{name}", os.O_RDONLY) for name in _NAMESPACES}
        return cls(namespaces, tmpfs, mount_point)

    def entering(self) -> tuple[list[str], list[int]]:
        """What to put before a command to run it here, and the descriptors to pass it."""
        options = [
            f"{_NAMESPACES[name]}=/proc/self/fd/{fd}" for name, fd in self._namespaces.items()
        ]
        nsenter = program("nsenter", "util-linux")
        return [nsenter, "--preserve-credentials", *options], list(self._namespaces.values())

    def clear_the_way(self, temporary: str, name: str) -> None:
        """Something is to be mounted at this name, where an earlier command may have put a link."""
        with suppress(OSError):
            os.unlink(f"{TEMPORARY[temporary]}/{name}", dir_fd=self._tmpfs)

    @property
    def used_bytes(self) -> int:
        status = os.statvfs(self._tmpfs)
        return (status.f_blocks - status.f_bfree) * status.f_frsize

    def close(self) -> None:
        for fd in (self._tmpfs, *self._namespaces.values()):
            os.close(fd)


class Spaces:
    """Those of sessions that are not working. They take memory, so the oldest are let go."""

    def __init__(self) -> None:
        self._idle: dict[int, tuple[Space, float]] = {}

    def take(self, session: int) -> Space | None:
        space, _ = self._idle.pop(session, (None, 0.0))
        return space

    def keep(self, session: int, space: Space) -> None:
        self.discard(session)
        self._idle[session] = (space, clock.now())
        for oldest, (_, since) in list(self._idle.items())[:-1]:
            used_bytes = sum(one.used_bytes for one, _ in self._idle.values())
            is_crowded = len(self._idle) > IDLE_MAX or used_bytes > temporary_bytes_max()
            if is_crowded or clock.now() - since > IDLE_S_MAX:
                self.discard(oldest)

    def discard(self, session: int) -> None:
        if space := self.take(session):
            space.close()

    def close(self) -> None:
        for session in list(self._idle):
            self.discard(session)
