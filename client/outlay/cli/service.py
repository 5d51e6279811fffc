"""`outlay daemon install`: a file with which the system starts the daemon at login."""

import os
import plistlib
import sys
from pathlib import Path

from outlay import Refused
from outlay.cli.context import Context
from outlay.display import text
from outlay_protocol.installation import python_command
from outlay_protocol.paths import Home

STOP_S = 75  # the daemon drains for up to 60
LABEL = "outlay.daemon"
UNIT = """\
[Unit]
Description=Outlay: LLM agents under a budget

[Service]
ExecStart={command}
Restart=on-failure
KillMode=mixed
TimeoutStopSec={stop_s}

[Install]
WantedBy=default.target
"""


def install(context: Context) -> None:
    home = context.client.home
    path, content, start = _launchd(home) if sys.platform == "darwin" else _systemd(home)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise Refused("storage", f"cannot write {path}: {error.strerror}") from None
    steps = ["outlay daemon stop", *start]
    words = "\n  ".join([f"Wrote {path}. To use it:", *steps])
    context.report({"path": str(path), "commands": steps}, lambda _: text.inert(words))


def _command(home: Home) -> list[str]:
    return python_command("outlayd", "--foreground", str(home.config), str(home.state))


def _systemd(home: Home) -> tuple[Path, bytes, list[str]]:
    def quoted(word: str) -> str:
        escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"}
        return f'"{word.translate(str.maketrans(escapes))}"'

    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit = UNIT.format(command=" ".join(map(quoted, _command(home))), stop_s=STOP_S)
    start = [
        "systemctl --user daemon-reload",
        "systemctl --user enable --now outlay",
        "loginctl enable-linger  # to keep it running after you log out",
    ]
    return folder / "outlay.service", os.fsencode(unit), start


def _launchd(home: Home) -> tuple[Path, bytes, list[str]]:
    job = {
        "Label": LABEL,
        "ProgramArguments": _command(home),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": STOP_S,
    }
    path = f"Library/LaunchAgents/{LABEL}.plist"
    return Path.home() / path, plistlib.dumps(job), [f"launchctl bootstrap gui/$(id -u) ~/{path}"]
