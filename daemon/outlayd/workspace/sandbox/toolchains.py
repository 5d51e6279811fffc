"""The person's toolchains: what is on their PATH, with what it needs in order to run.

Beside a `bin` folder there may be a whole home, another project or a file of tokens. So its parent
is never shown, but only those parts of it that toolchains of its kind are known to need.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob

from outlayd.workspace import paths
from outlayd.workspace.project import secrets
from outlayd.workspace.trust import Trust

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/nix", "/gnu", "/snap", "/run/current-system", "/var/cache/fontconfig"),
    *("/var/lib/alternatives", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/lib/gems"),
    *("/var/lib/ghc", "/var/lib/pacman", "/var/lib/rpm", "/var/lib/texmf"),
)
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM)
_INSTALLED = "lib lib64 libexec include share"
# A file by which to know the folder above a `bin`, and the parts of that folder to show.
_KINDS = {
    "pyvenv.cfg": f"pyvenv.cfg {_INSTALLED}",
    "conda-meta": f"bin condabin conda-meta ssl *-conda-* go etc/profile.d {_INSTALLED}",
    "shims": "bin shims versions version installs plugins libexec lib *env.d",  # pyenv, asdf, mise
    "pkg/tool": "pkg src lib api misc go.env VERSION",  # Go
    "lib/modules": "lib conf include jmods release",  # a JDK
    "bin/volta-shim": "tools layout.v*",
    ".git": "",  # a project
}
_SHARED_BY_ALL_PROGRAMS = {".local": "lib lib64 libexec include"}  # its `share` is a person's data
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_TOKEN_FILE = re.compile(r"\..*|.*(token|secret|credential|passw|auth|npmrc).*", re.IGNORECASE)
_FOLDER_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT")
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO"),
    *("npm_config_cafile", "NPM_CONFIG_CAFILE", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"),
)


def is_systems(path: str) -> bool:
    return paths.as_folder(path).startswith(_SYSTEM_PREFIXES)


class Toolchains:
    """Finding them blocks."""

    def __init__(self, trust: Trust, top: str, interpreter: str) -> None:
        """`top` is the project's, which is shown anyway. `interpreter` is the daemon's Python."""
        self.shown: set[str] = set()  # real paths
        self.links: dict[str, str] = {}  # those on the way to them, with their targets
        self.tokens: set[str] = set()  # files among them that must be covered
        self._trust = trust
        self._top = top
        self._seen: set[str] = set()
        environment = trust.environment
        self._home = os.path.realpath(paths.home_folder(environment))
        folders = environment.get("PATH", "").split(":")
        folders += [f"{environment[name]}/bin" for name in _FOLDER_VARIABLES if name in environment]
        folders += [f"{top}/{name}/bin" for name in (".venv", "venv")]
        for folder in filter(os.path.isabs, (*folders, os.path.dirname(interpreter))):
            self._add_programs(folder)
        for name in (*_CERTIFICATE_VARIABLES, "LD_LIBRARY_PATH"):
            for path in filter(os.path.isabs, environment.get(name, "").split(":")):
                self._show(path)
        for path in self._managed():
            self._show(path)

    def _managed(self) -> Iterator[str]:
        """What version managers keep far from their programs."""
        environment = self._trust.environment
        rustup = environment.get("RUSTUP_HOME") or f"{self._home}/.rustup"
        data = environment.get("XDG_DATA_HOME") or f"{self._home}/.local/share"
        yield from (f"{rustup}/toolchains", f"{rustup}/settings.toml")
        yield environment.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python"
        yield from (f"{self._home}/.tool-versions", f"{self._home}/.python-version")

    def _add_programs(self, folder: str) -> None:
        real = os.path.realpath(folder)
        if paths.within(real, self._top):
            self._add_python(f"{real}/python3")
            return
        if not (os.path.isdir(real) and self._show(folder)) or real in self._seen:
            return
        self._seen.add(real)
        prefix, name = os.path.split(real)
        if name in _PROGRAM_FOLDERS and not paths.within(self._home, prefix):
            self._add_parts(prefix)
        with suppress(OSError):
            for entry in list(os.scandir(real)):
                self._add_entry(entry)

    def _add_parts(self, prefix: str) -> None:
        known = (parts for sign, parts in _KINDS.items() if os.path.exists(f"{prefix}/{sign}"))
        parts = next(known, _SHARED_BY_ALL_PROGRAMS.get(os.path.basename(prefix), _INSTALLED))
        for part in parts.split():
            for path in glob(f"{escape(prefix)}/{part}"):
                self._show(path)

    def _add_entry(self, entry: os.DirEntry[str]) -> None:
        if entry.is_symlink():
            self._add_program(entry.path)
        elif entry.is_file() and entry.stat().st_mode & stat.S_IXUSR:
            start = paths.peek(entry.path, 256)
            if interpreter := re.match(rb"#! ?(/\S+)", start):
                self._add_program(os.fsdecode(interpreter[1]))
        elif _TOKEN_FILE.fullmatch(entry.name) or secrets.looks_secret(entry.path, entry.path):
            self.tokens.add(entry.path)

    def _add_program(self, path: str) -> None:
        """A program may be a link to a link, and each may lie in a toolchain of its own."""
        if path in self._seen or not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return
        self._seen.add(path)
        links = paths.links_on_the_way(path)
        if any(map(self._trust.holds, links)):
            self._add_python(path)
            return
        for step in (*links, os.path.realpath(path)):
            folder = os.path.dirname(step)
            if os.path.basename(folder) in _PROGRAM_FOLDERS:
                self._add_programs(folder)
            elif package := re.match(r".*/node_modules/(@[^/]+/)?[^/]+", step):
                self._show(package[0])
        self._show(path)

    def _add_python(self, path: str) -> None:
        """An agent can change a project's link, so it is followed only to an installed Python."""
        folder = os.path.dirname(os.path.realpath(path))
        if glob(f"{escape(folder)}/../lib/python3*/os.py") and not self._trust.holds(folder):
            self._add_programs(folder)
            outside = (link for link in paths.links_on_the_way(path) if not self._trust.holds(link))
            self.links |= {link: os.readlink(link) for link in outside}

    def _show(self, path: str) -> bool:
        """False if it is shown anyway, or may not be."""
        real = os.path.realpath(path)
        links = paths.links_on_the_way(path)
        if not os.path.exists(real) or any(map(self._trust.holds, links)):
            return False
        if paths.within(self._home, real) or paths.within(real, self._top):
            return False
        self.links |= {link: os.readlink(link) for link in links}
        if not paths.within(real, self._home) and is_systems(real):
            return False
        self.shown.add(real)
        return True
