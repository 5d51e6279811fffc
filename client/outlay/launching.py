"""Starting the daemon."""

import subprocess

from outlay.errors import DaemonUnavailable
from outlay_protocol.installation import python_command, python_environment
from outlay_protocol.paths import Home


def start_daemon(home: Home, environment: dict[str, str]) -> None:
    """Returns once it serves, or at once if another daemon holds the lock."""
    with subprocess.Popen(
        python_command("outlayd", "--background", str(home.config), str(home.state)),
        cwd="/",  # it must keep no folder busy
        env=python_environment(environment),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stderr is not None
        said = process.stderr.read().decode(errors="replace").strip()
    if said:
        raise DaemonUnavailable("cannot_start", f"the daemon cannot start: {said.splitlines()[-1]}")
