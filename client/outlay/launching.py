"""Starting the daemon."""

import subprocess
import sys

from outlay.errors import DaemonUnavailable
from outlay_protocol.paths import Home


def start_daemon(home: Home, environment: dict[str, str]) -> None:
    """Returns once it serves, or at once if another daemon holds the lock."""
    with subprocess.Popen(
        [sys.executable, "-m", "outlayd", "--background", home.config, home.state],
        cwd="/",  # it must import nothing from a project, and keep no folder busy
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stderr is not None
        said = process.stderr.read().decode(errors="replace").strip()
    if said:
        raise DaemonUnavailable("cannot_start", f"the daemon cannot start: {said.splitlines()[-1]}")
