"""`python -m outlayd [--background|--foreground CONFIG STATE]`: the daemon as a process."""

import os
import sys
from pathlib import Path

from outlay_protocol import installation
from outlay_protocol.paths import Home

if __name__ == "__main__":
    if not sys.flags.no_site:  # a person or a service manager started it, and not a client
        command = installation.python_command("outlayd", *sys.argv[1:])
        os.execve(command[0], command, installation.python_environment(os.environ))
    background = sys.argv[1:2] == ["--background"]
    if background and os.fork():
        os._exit(0)  # the daemon is then nobody's child, and leaves no zombie
    # structlog imports these if it can, for a console that the daemon lacks: 100 ms and 8 MiB.
    sys.modules["rich"] = None  # type: ignore[assignment]
    from outlayd.process import main

    del sys.modules["rich"]
    home = Home(*map(Path, sys.argv[2:4])) if sys.argv[2:] else Home.default()
    sys.exit(main(home, foreground=not background))
