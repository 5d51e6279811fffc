"""Where config, state and the socket live."""

import os
import stat
import zlib
from pathlib import Path
from typing import NamedTuple

from outlay_protocol.errors import Refusal

_SOCKET_PATH_BYTES_MAX = 100  # the kernel's limit is 104 on macOS and 108 on Linux


class Home(NamedTuple):
    config: Path
    state: Path

    @classmethod
    def at(cls, folder: str | Path) -> "Home":
        root = Path(folder).expanduser().resolve()
        return cls(root / "config.toml", root / "state")

    @classmethod
    def default(cls) -> "Home":
        if folder := os.environ.get("OUTLAY_HOME"):
            return cls.at(folder)
        import platformdirs

        config = platformdirs.user_config_path
        state = platformdirs.user_state_path
        return cls(config("outlay") / "config.toml", state("outlay") / "state")

    @property
    def database(self) -> Path:
        return self.state / "outlay.db"

    @property
    def log(self) -> Path:
        return self.state / "daemon.log"

    @property
    def lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def socket(self) -> Path:
        path = self.state / "outlay.sock"
        if len(bytes(path)) <= _SOCKET_PATH_BYTES_MAX:
            return path
        return Path(f"/tmp/outlay-{os.getuid()}-{zlib.crc32(bytes(path)):08x}/outlay.sock")

    def make_private(self) -> None:
        """Make the state and socket folders. Keys cross the socket, so no one else may own it."""
        for folder in {self.state, self.socket.parent}:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if folder.lstat().st_uid != os.getuid():
                    raise Refusal("storage", f"{folder} belongs to another user")
                if stat.S_IMODE(folder.stat().st_mode) != 0o700:
                    folder.chmod(0o700)
            except OSError as error:
                raise Refusal("storage", f"cannot use {folder}: {error.strerror}") from None
