"""The variables that commands get."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from outlay_protocol.installation import SYSTEM_PATH
from outlayd.workspace import masks, paths

NO_EDITOR = Path(__file__).parents[1] / "no-editor"
# In the sandbox.
OWN_FILES = "/run/outlay"
CACHES = "/var/cache/outlay"

# Any other variable could hold a secret, whatever its name.
_USUAL = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|COLORTERM|NO_COLOR|TZ|LANG|LANGUAGE|LC_[A-Z]+|CI"
    r"|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV|EXE)|(PY|RB|NOD)ENV_(ROOT|VERSION)|ASDF_(DATA_)?DIR"
    r"|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8|WARNINGS)|UV_PYTHON(_INSTALL_DIR)?"
    r"|NVM_(DIR|BIN)|VOLTA_HOME|NODE_(ENV|OPTIONS|PATH)|JAVA_HOME|GEM_(HOME|PATH)"
    r"|RUSTUP_(HOME|TOOLCHAIN)|RUSTFLAGS|RUST_BACKTRACE"
    r"|GO(ROOT|FLAGS|TOOLCHAIN|PROXY|PRIVATE|SUMDB|NOSUMDB|OS|ARCH)|CGO_(ENABLED|[A-Z]+FLAGS)"
    r"|CC|CXX|AR|(C|CXX|CPP|LD|MAKE)FLAGS|(LD_LIBRARY_|LIBRARY_|C|PKG_CONFIG_|CMAKE_PREFIX_)PATH"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT"
    r"|(CARGO_HTTP|GIT_SSL)_CAINFO|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|EMAIL"
    r"|(PIP|UV)_(EXTRA_)?INDEX_URL|UV_DEFAULT_INDEX|PIP_TRUSTED_HOST|(?i:npm_config_registry)"
    r"|(?i:npm_config_cafile)|CONDA_SSL_VERIFY|MAMBA_SSL_VERIFY"
)
_TOKEN_IN_URL = re.compile(r"://\S*(\?|/(?=[^/]*\d)[\w-]{16,})")
_EDITOR = re.compile(r"(?:^|[;&|(\n])\s*(vi|vim|nvim|view|nano|pico|emacs|micro|joe|hx)(?![\w=-])")
# A shell function, on one line. With these options an editor needs no terminal.
_NO_WAITING = (
    '{editor}() {{ case " $* " in '
    '*" --headless "*|*" --version "*|*" --help "*|*"-batch "*|*" --script "*'
    '|*" -"[eE]*|*" -l "*|*" -c "*|*" +"[!0-9/]*) command {editor} "$@";; '
    '*) "$SSH_ASKPASS" {editor} "$@";; esac; }}; '
)
_IN_CACHES = {
    "XDG_CACHE_HOME": "cache",  # pip, uv, Go's builds, Yarn 1, Deno and most others
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "CONDA_PKGS_DIRS": "conda",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
}


def usual(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that tools need, and that hold no secret."""
    secrets = masks.secrets_in(environment.items())
    return {
        name: value
        for name, value in environment.items()
        if _USUAL.fullmatch(name)
        if not (masks.URL_LOGIN.search(value) or _TOKEN_IN_URL.search(value))
        if not any(secret in value for secret in secrets)
    }


def matching(environment: Mapping[str, str], patterns: Collection[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def never_waiting(no_editor: str) -> dict[str, str]:
    """With these, whatever would wait for a person to type ends at once, and says why."""
    editors = ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")
    return {
        **dict.fromkeys(editors, shlex.quote(no_editor)),
        **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"), no_editor),
        **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
        "GIT_TERMINAL_PROMPT": "0",
        "GCM_INTERACTIVE": "never",
        "GPG_TTY": "",
    }


def without_editors(command: str) -> str:
    """The same command, in which an editor that is called by name does not wait for a person."""
    editors = dict.fromkeys(_EDITOR.findall(command))
    return "".join(_NO_WAITING.format(editor=editor) for editor in editors) + command


def in_sandbox(environment: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """`passed` has the patterns of `sandbox.pass_env`."""
    caches = {name: f"{CACHES}/{folder}" for name, folder in _IN_CACHES.items()}
    return {
        "PATH": SYSTEM_PATH,
        **usual(environment),
        **matching(environment, passed),
        **caches,
        **never_waiting(f"{OWN_FILES}/{NO_EDITOR.name}"),
        "HOME": os.path.realpath(paths.home_folder(environment)),
        "TMPDIR": "/tmp",
        "UV_LINK_MODE": "copy",  # the cache is on another mount
    }


def through_proxy(port: int) -> dict[str, str]:
    """A command's own servers, and the allowed local ports, are reached directly."""
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    java = " ".join(
        f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"
        for scheme in ("http", "https")
    )
    return {
        **dict.fromkeys(
            (*names, "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), f"http://127.0.0.1:{port}"
        ),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"),
        "NODE_USE_ENV_PROXY": "1",
        "GRADLE_OPTS": java,
        "MAVEN_OPTS": f"{java} -Daether.connector.http.useSystemProperties=true "
        f"-Dmaven.repo.local={CACHES}/maven",
    }
