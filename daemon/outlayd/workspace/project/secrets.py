"""Which files hold secrets, and are withheld from agents.

A file is withheld if it looks like a secret and git does not track it. An agent can write git's
index. So a file that was once withheld counts as tracked only if git has its very content.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from outlay_protocol.paths import Home
from outlayd.workspace import masks, paths
from outlayd.workspace.homes import digest_of
from outlayd.workspace.project import repository

# Under the home folder. They matter where the directory, a toolchain or `sandbox.read` holds one.
CREDENTIALS = (
    *(".aws", ".azure", ".docker", ".gnupg", ".kube", ".ssh", ".password-store", ".vault-token"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".mozilla", ".cache/huggingface/token"),
    *(".config/chromium", ".config/gcloud", ".config/gh", ".config/google-chrome", ".config/op"),
    *(".config/git/credentials", ".config/rclone", ".config/fish", ".local/share/keyrings"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".git-credentials"),
    *(".netrc", ".npmrc", ".pgpass", ".pypirc", ".terraform.d/credentials.tfrc.json"),
    *(".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile"),
    *(".bash_history", ".zsh_history", ".local/share/fish", ".python_history", ".psql_history"),
)
BYTES_READ_MAX = 65_536
_KEY_BEGINS_WITHIN_BYTES = 8192
_VERDICTS_MAX = 10_000

_SECRET_NAME = re.compile(
    r"\.env([.\-_].*)?(?<!\.js)(?<!\.ts)|.*\.env|\.dev\.vars|\.netrc|\.pgpass|\.pypirc|\.git-credentials"
    r"|id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)?|.*\.(key|p8|p12|pfx|ppk|jks|keystore)",
    re.DOTALL,
)
_SAMPLE_NAME = re.compile(r".*[._-](example|sample|template|dist|defaults|schema)(\.env)?")
# Settings, which are secret only if there is a secret among them.
_SETTINGS_NAME = re.compile(r"\.envrc(\..*)?|\.npmrc|\.yarnrc\.yml|pip\.conf|\.condarc")
_BACKUP_SUFFIXES = (".bak", ".old", ".orig")
# No key is saved under these, so such files are not opened to look for one.
_PLAIN_SUFFIXES = frozenset(
    {"c", "cc", "cpp", "h", "hpp", "cs", "dart", "ex", "go", "java", "kt", "lua", "php", "pl", "py"}
    | {"pyi", "rb", "rs", "scala", "sh", "sql", "swift", "cjs", "js", "jsx", "mjs", "ts", "tsx"}
    | {"vue", "css", "scss", "html", "md", "rst", "csv", "xml", "toml", "lock", "sample", "map"}
    | {"class", "d", "o", "pyc", "so", "wasm", "gz", "zip", "pdf", "ttf", "woff", "woff2"}
    | {"gif", "ico", "jpeg", "jpg", "png", "svg", "webp"}
)
_PRIVATE_KEY = re.compile(
    rb'^-----BEGIN [A-Z0-9 ]*PRIVATE KEY|"private_key": *"-----BEGIN|^PuTTY-User-Key-File'
    rb"|^AGE-SECRET-KEY-",
    re.MULTILINE,
)


def _name_of(path: str) -> str:
    """In lower case. For a backup, as an editor or a person makes, it is the original's."""
    name = os.path.basename(path).lower().strip("~#")
    return name.rpartition(".")[0] if name.endswith(_BACKUP_SUFFIXES) else name


def _is_settings(path: str, name: str) -> bool:
    return bool(_SETTINGS_NAME.fullmatch(name)) or repository.is_config(path)


def has_telling_name(path: str) -> bool:
    name = _name_of(path)
    if name.endswith(".pem") or _is_settings(path, name):
        return True
    return bool(_SECRET_NAME.fullmatch(name)) and not _SAMPLE_NAME.fullmatch(name)


def could_be_a_key(name: str) -> bool:
    return name.rpartition(".")[2] not in _PLAIN_SUFFIXES


def _could_be_secret(path: str) -> bool:
    return could_be_a_key(path.lower()) or "/.env" in path


def looks_secret(path: str, real: str) -> bool:
    """`path` is a name for the file at `real`."""
    name = _name_of(path)
    is_telling = has_telling_name(path)
    if not (is_telling or could_be_a_key(name)) or not os.path.isfile(real):
        return False
    data = paths.peek(real, BYTES_READ_MAX if is_telling else _KEY_BEGINS_WITHIN_BYTES)
    if (b"KEY" in data or b"PuTTY" in data) and _PRIVATE_KEY.search(data):
        return True
    if _is_settings(path, name):
        return masks.has_a_secret(data.decode(errors="replace"))
    if name.endswith(".pem"):
        return b"-----BEGIN" not in data  # or else it has only certificates and public keys
    return is_telling


class Secrets:
    """It keeps a record for each path that was ever withheld. Its methods block."""

    def __init__(self, home: Home) -> None:
        self._records = home.state / "withheld"
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def withheld(self, files: Iterable[str]) -> set[str]:
        """The real paths of those of these files that are. No link may lead to their folders."""
        by_repository: dict[str | None, list[str]] = defaultdict(list)
        for path in filter(_could_be_secret, files):
            real = os.path.realpath(path) if os.path.islink(path) else path
            if looks_secret(path, real):
                tops = (top for top in paths.upwards(real) if os.path.lexists(f"{top}/.git"))
                by_repository[next(tops, None)].append(real)
        return {real for top, reals in by_repository.items() for real in self._judge(top, reals)}

    def was_withheld(self, real: str) -> bool:
        return os.path.exists(self._record(real))

    def note_agents_own(self, real: str) -> None:
        """An agent wrote it, so it is no secret from agents until it changes."""
        if looks_secret(real, real):
            self._write_record(real, _fingerprint(real))

    def _judge(self, top: str | None, reals: list[str]) -> list[str]:
        if len(self._verdicts) > _VERDICTS_MAX:
            self._verdicts = {}
        verdicts = self._verdicts
        index = repository.index_change(top) if top else None
        keys = {real: (real, paths.last_change(real), index) for real in reals}
        if new := [real for real in reals if keys[real] not in verdicts]:
            in_index = repository.tracked(top, new) if top and index else {}
            for real in new:
                verdicts[keys[real]] = not self._is_tracked(real, in_index.get(real))
        return [real for real in reals if verdicts[keys[real]] and not self.is_agents_own(real)]

    def _is_tracked(self, real: str, blob_id: str | None) -> bool:
        if blob_id is None:
            if not self.was_withheld(real):
                self._write_record(real, "")
            return False
        data = paths.first_bytes(real, BYTES_READ_MAX)
        return not self.was_withheld(real) or repository.is_content_of(blob_id, data)

    def is_agents_own(self, real: str) -> bool:
        with suppress(OSError):
            recorded = self._record(real).read_text()
            return bool(recorded) and recorded == _fingerprint(real)
        return False

    def _record(self, real: str) -> Path:
        return self._records / digest_of(real)

    def _write_record(self, real: str, fingerprint: str) -> None:
        self._records.mkdir(exist_ok=True)
        self._record(real).write_text(fingerprint)


def _fingerprint(real: str) -> str:
    return hashlib.sha256(paths.first_bytes(real, BYTES_READ_MAX)).hexdigest()
