"""The first process in the sandbox. It starts the command, bounds it, and ends all with it.

It is process 1 of its namespace. So no process in the sandbox can signal it, and when it exits the
kernel kills them all. It talks to the daemon on one socket:

1. It sends fresh sockets of the sandbox's network, on which the daemon then listens.
2. It receives its orders: the command, its variables and its bounds.
3. When the daemon closes the socket, or dies, it ends the command.

This file runs as a script in the sandbox, for every command. It imports little, and nothing of
Outlay's.
"""

import _socket
import ctypes
import marshal
import os
import resource
import select
import sys

LOOK_EVERY_MS = 50
_RUNAWAY = 137  # the exit status, as after SIGKILL
_DISK_BYTES_KEPT = 256 * 2**20  # the daemon needs room to go on
_THREADS_PER_PROCESS = 8  # each takes a process id, of which the daemon needs some too
_PR_SET_DUMPABLE = 4
_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219}
_KEYCTL_JOIN_SESSION_KEYRING = 1
_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_ADD_RULE = 445
_LANDLOCK_RESTRICT_SELF = 446
_LANDLOCK_REFER = 1 << 13
_LANDLOCK_RESOLVE_UNIX = 1 << 16
_LANDLOCK_VERSION_WITH_SOCKETS = 9


def _system_call(number: int, *arguments: int | bytes) -> int:
    values = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def kernel_can_bar_sockets() -> bool:
    try:
        return _system_call(_LANDLOCK_CREATE_RULESET, 0, 0, 1) >= _LANDLOCK_VERSION_WITH_SOCKETS
    except OSError:
        return False


def _bar_outside_sockets() -> None:
    """From now on, only Unix sockets that this process or its descendants made can be reached."""

    def packed(number: int, size: int) -> bytes:
        return number.to_bytes(size, sys.byteorder)

    # Any ruleset would also forbid moving a file to another folder, unless a rule allows it.
    handled = packed(_LANDLOCK_RESOLVE_UNIX | _LANDLOCK_REFER, 8)
    ruleset = _system_call(_LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
    beneath_root = packed(_LANDLOCK_REFER, 8) + packed(os.open("/", os.O_PATH), 4)
    _system_call(_LANDLOCK_ADD_RULE, ruleset, 1, beneath_root, 0)
    _system_call(_LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _leave_keyring() -> None:
    """The kernel's keyrings can hold the person's keys, and no namespace hides an inherited one."""
    try:
        _system_call(_KEYCTL[os.uname().machine], _KEYCTL_JOIN_SESSION_KEYRING, 0)
    except (KeyError, OSError):
        return


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _bytes_of(path: str, *fields: bytes) -> int:
    """The sum of some fields of a file in /proc that counts in kB."""
    lines = _read(path).splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def _threads_of(process: str) -> int:
    try:
        return os.stat(f"{process}/task").st_nlink - 2
    except OSError:  # it has just ended
        return 0


def _free_bytes(folder: str) -> int:
    status = os.statvfs(folder)
    return status.f_bavail * status.f_frsize if status.f_favail or not status.f_files else 0


class _Bounds:
    def __init__(self, orders: "dict[str, Any]") -> None:
        self._processes_max: int = orders["processes_max"]
        self._memory_bytes_max: int = orders["memory_bytes_max"]
        self._watched: list[str] = orders["watched"]
        self._forbidden: list[str] = orders["forbidden"]
        self._available_at_start = _bytes_of("/proc/meminfo", b"MemAvailable:")
        # A command that starts on a full disk may be there to make room.
        self._temporary = [one for one in orders["temporary"] if _free_bytes(one)]
        self._disks = [one for one in orders["disks"] if _free_bytes(one) > 2 * _DISK_BYTES_KEPT]

    def passed(self) -> str | None:
        """Why the command must end, if it must."""
        processes = [f"/proc/{name}" for name in os.listdir("/proc") if name.isdigit()]
        if len(processes) > self._processes_max:
            return f"it had more than {self._processes_max} processes"
        threads_max = _THREADS_PER_PROCESS * self._processes_max
        if sum(map(_threads_of, processes)) > threads_max:
            return f"it had more than {threads_max} threads"
        if self._has_too_much_memory(processes):
            return f"it took more than {self._memory_bytes_max // 2**20} MiB of memory"
        for folder in self._temporary:
            if not _free_bytes(folder):
                size = os.statvfs(folder).f_blocks * os.statvfs(folder).f_frsize
                return f"it filled {folder}, which holds {size // 2**20} MiB; remove files there"
        for folder in self._disks:
            if _free_bytes(folder) < _DISK_BYTES_KEPT:
                return f"it nearly filled the disk of {folder}"
        for path in filter(os.path.lexists, self._forbidden):
            return f"it made {path}, by which git would take other settings and hooks"
        return None

    def _has_too_much_memory(self, processes: list[str]) -> bool:
        most = self._memory_bytes_max
        # Memory that no process maps, such as a memfd's, shows only in what the machine has left.
        available = _bytes_of("/proc/meminfo", b"MemAvailable:")
        if available < most // 8 and self._available_at_start - available > most:
            return True
        resident = (b"RssAnon:", b"RssShmem:", b"VmSwap:")
        sizes = {one: _bytes_of(f"{one}/status", *resident) for one in processes}
        if sum(sizes.values()) <= most:
            return False
        # That counts shared pages once for each process. This is exact, and slower.
        shares = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
        return sum(_bytes_of(f"{one}/smaps_rollup", *shares) or sizes[one] for one in sizes) > most

    def uncovered(self) -> str | None:
        """A mount goes when its file is replaced from outside, as an editor does to save it."""
        lines = _read("/proc/self/mountinfo").split(b"\n")[:-1]  # a name may have other blanks
        points = (line.split(b" ")[4].decode("unicode_escape").encode("latin-1") for line in lines)
        for path in sorted(set(self._watched) - set(map(os.fsdecode, points))):
            return f"{path}, which it may not touch, was replaced meanwhile; run it again"
        return None

    def clean_up(self) -> None:
        for path in filter(os.path.lexists, self._forbidden):
            os.chmod(os.path.dirname(path), os.stat(os.path.dirname(path)).st_mode | 0o700)
            os.rename(path, f"{path}.refused-{os.urandom(4).hex()}")


def _become_the_command(orders: "dict[str, Any]") -> None:
    try:
        os.setsid()
        os.nice(5)  # a runaway must not starve the daemon, or this file's watch on it
        for number in range(1, 32):
            ctypes.CDLL(None).signal(number, None)  # Python ignores some, and so would the command
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _leave_keyring()
        if orders["bar_sockets"]:
            _bar_outside_sockets()
        os.execve(orders["command"][0], orders["command"], orders["variables"])
    except (OSError, ValueError) as error:
        print(f"[The command could not start: {error}]", file=sys.stderr, flush=True)
    os._exit(127)


def _supervise(child: int, channel: int, mounts: int, bounds: _Bounds) -> tuple[int, str | None]:
    """The exit status, and why the command was ended if it was."""
    news = select.poll()
    news.register(channel, select.POLLIN)
    news.register(mounts, select.POLLPRI)
    news.register(os.pidfd_open(child), select.POLLIN)
    while True:
        ready = dict(news.poll(LOOK_EVERY_MS))
        if why := (mounts in ready and bounds.uncovered()) or bounds.passed():
            return _RUNAWAY, why
        if channel in ready:
            return _RUNAWAY, None
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code, None


def _end_all() -> None:
    try:
        os.kill(-1, 9)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        return


def _main(channel: int, socket_families: list[int]) -> int:
    os.closerange(3, channel)
    os.closerange(channel + 1, os.sysconf("SC_OPEN_MAX"))
    os.set_inheritable(channel, False)
    daemon = _socket.socket(fileno=channel)
    sockets = [_socket.socket(family) for family in socket_families]
    numbers = b"".join(one.fileno().to_bytes(4, sys.byteorder) for one in sockets)
    daemon.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    for one in sockets:
        one.close()
    with open(channel, "rb", closefd=False) as file:
        orders = marshal.load(file)
    with open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if the machine runs out of memory, the sandbox goes first
    mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # so the command cannot take it over
    bounds = _Bounds(orders)
    status = _RUNAWAY
    why = bounds.uncovered()
    try:
        if why is None:
            if (child := os.fork()) == 0:
                _become_the_command(orders)
            status, why = _supervise(child, channel, mounts, bounds)
    finally:
        _end_all()
        bounds.clean_up()
    if why:
        print(f"\n[The sandbox ended the command: {why}]", file=sys.stderr, flush=True)
    return status


TYPE_CHECKING = False  # importing typing would add a third to the start of every command
if TYPE_CHECKING:
    from typing import Any

if __name__ == "__main__":
    os._exit(_main(int(sys.argv[1]), list(map(int, sys.argv[2:]))))
