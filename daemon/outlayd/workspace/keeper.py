"""A small process that runs a command and leaves nothing of it behind.

The daemon cannot clean up after its own `kill -9`, and a process group does not hold a child that
calls setsid. So each command runs under a keeper, which adopts the command's orphans and ends all
its descendants when the command exits, when it is sent SIGTERM, or when the daemon is gone. It
only signals its own descendants. Where there is no /proc, it ends the command's process group.

This file runs as a script, without site-packages: it imports little, and nothing of Outlay.
"""

import os
import signal
import sys
import time

GRACE_S = 1.0  # between SIGTERM and SIGKILL
GIVE_UP_S = 3.0  # on a process that cannot be killed, such as another user's
_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM}


def _keep(daemon: int, command: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    signal.signal(signal.SIGCHLD, lambda *_: None)  # some systems drop it if it has no handler
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        restored = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
        child = os.posix_spawnp(
            command[0], command, os.environ, setsid=True, setsigmask=(), setsigdef=restored
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    statuses: dict[int, int] = {}
    while child not in statuses and os.getppid() == daemon:
        if signal.sigwait(_SIGNALS) == signal.SIGTERM:
            break
        _reap(child, statuses)
    _end_all(child, statuses)
    code = statuses.get(child, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


def _reap(child: int, statuses: dict[int, int]) -> bool:
    """Collect the dead, noting how the command itself ended. True if any child still lives."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                statuses.setdefault(child, os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def _end_all(child: int, statuses: dict[int, int]) -> None:
    def alive() -> bool:
        return _reap(child, statuses) if sys.platform == "linux" else send(0)

    def send(number: int) -> bool:
        _reap(child, statuses)
        targets = _descendants() if sys.platform == "linux" else [-child]
        return sum(_send(target, number) for target in targets) > 0

    start = time.monotonic()
    if alive():
        send(signal.SIGTERM)
    while alive() and (waited_s := time.monotonic() - start) < GIVE_UP_S:
        if waited_s > GRACE_S:
            send(signal.SIGKILL)
        time.sleep(0.005)


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue  # it has just ended
        children.setdefault(parent, []).append(int(pid))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


if __name__ == "__main__":
    sys.exit(_keep(int(sys.argv[1]), sys.argv[2:]))
