"""Reading a command from the person's config, to see whether it would run a project's file.

The reading follows the command into the person's own shell scripts, and to the interpreter that a
script names. It is the second of two defences. The first is that the command runs with
`Trust.safe_environment`, so that it finds nothing of a project's unless it spells out the path.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal

from outlayd.workspace import paths
from outlayd.workspace.trust import Trust

CODE_SUFFIXES = (
    *(".py", ".pyc", ".pth", ".so", ".js", ".mjs", ".cjs", ".ts", ".mts", ".node", ".wasm"),
    *(".sh", ".bash", ".zsh", ".rb", ".pl", ".php", ".lua", ".jar", ".class", ".go", ".rs"),
)
_SCRIPT_BYTES_MAX = 65_536
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
# Given a script they run that script. Without one they look for code in the current directory.
_INTERPRETERS = {"python", "pypy", "node", "nodejs", "ruby", "perl", "php", "lua", "java"}
# These take code or settings from the current directory, whatever their arguments are.
_LAUNCHERS = {
    *("npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "tsx", "ts-node", "corepack"),
    *("uv", "uvx", "pipx", "poetry", "pdm", "hatch", "pipenv", "conda", "mamba", "pixi"),
    *("uvicorn", "gunicorn", "flask", "fastmcp", "cargo", "rustup", "go", "dotnet", "mvn"),
    *("gradle", "bundle", "rake", "composer", "mix", "make", "just", "git", "docker-compose"),
    *("direnv", "mise", "asdf", "pyenv", "rbenv", "nodenv", "volta-shim", "nix", "nix-shell"),
}
_READS_CODE = {*_SHELLS, ".", "source", "cd"}
# Words after which a program's name is still to come.
_LEADS_TO_A_PROGRAM = re.compile(
    r"exec|env|xargs|sudo|nohup|nice|timeout|command|setsid|stdbuf|eval"
    r"|if|then|else|elif|while|until|do|!|\{|-.*|\d+\w?|\w+=.*"
)
_SUBCOMMANDS = {"run", "exec", "x", "dlx", "tool"}
_OPTIONS_WITH_NO_VALUE = {"-y", "--yes", "-q", "--quiet", "-u", "-m", "-jar"}
_PUNCTUATION = "();<>|&`\n"
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

Role = Literal["program", "code", "data"]


def variables_in(text: str) -> set[str]:
    return set(_VARIABLE.findall(text))


class Reading:
    """What a command would do if it started in `directory`."""

    def __init__(self, words: Iterable[str], directory: str, trust: Trust) -> None:
        self.project_files: list[str] = []  # that it would run
        self.looks_in_directory = False  # for code, or for settings that can name code
        self._directory = directory
        self._trust = trust
        self._search_path = trust.safe_environment()["PATH"]
        self._followed: set[str] = set()
        self._read(list(words))

    def _read(self, words: list[str]) -> None:
        role: Role = "program"
        evaluates = "eval" in words or any(
            before == "|" and _family(word) in _SHELLS for before, word in pairwise(words)
        )
        for place, word in enumerate(words):
            before = words[place - 1] if place else ""
            if not word.strip(_PUNCTUATION):
                if word not in ("<", ">", ">>", ">&"):
                    role = "program"
            elif before in (">", ">>", ">&"):
                continue
            elif role == "program" and _LEADS_TO_A_PROGRAM.fullmatch(word):
                self._see_value(word, "code" if re.match(r"\w*(PATH|ENV|OPT)", word) else "data")
            elif role == "program":
                role = self._see_program(word, words[place + 1 :])
            elif role == "code" and re.fullmatch(r"-[a-z]*c", before):
                self._read(self._split(word))
                role = "data"
            else:
                self._see_value(word, "code" if evaluates else role)
                if _ends_the_options(before, word):
                    role = "data"

    def _see_program(self, word: str, arguments: list[str]) -> Role:
        """Returns the role of the words that follow it."""
        path = self._path_of(word) if "/" in word else shutil.which(word, path=self._search_path)
        names = {_family(word)}
        if path:
            names.add(_family(os.path.realpath(path)))
            self._see_code(path)
        if names & _INTERPRETERS:
            script = next((one for one in arguments if one != "-u"), "-")
            self.looks_in_directory |= not os.path.isfile(self._path_of(script))
        self.looks_in_directory |= bool(names & _LAUNCHERS)
        return "code" if names & (_INTERPRETERS | _LAUNCHERS | _READS_CODE) else "data"

    def _see_value(self, word: str, role: Role) -> None:
        if "$(" in word or "`" in word:
            self._read(self._split(word))
        value = word.partition("=")[2] or word
        for part in {value, *value.split(":")}:
            path = self._path_of(part)
            if (role == "code" and part and os.path.lexists(path)) or (
                os.path.isfile(path) and path.endswith(CODE_SUFFIXES)
            ):
                self._see_code(path)
            elif role == "code" and "/" not in part:
                self._see_package(part)

    def _see_package(self, name: str) -> None:
        """Away from the project, npx would fetch a stranger's package of the same name."""
        path = os.path.join(self._directory, "node_modules/.bin", name)
        if self.looks_in_directory and os.path.isfile(path):
            self._see_code(path)

    def _see_code(self, path: str) -> None:
        if path in self._followed:
            return
        self._followed.add(path)
        if self._trust.project_with(path):
            if os.path.lexists(path):
                self.project_files.append(os.path.normpath(path))
            return
        text = paths.first_bytes(os.path.realpath(path), _SCRIPT_BYTES_MAX).decode(errors="replace")
        if text.startswith("#!"):
            interpreter = text.partition("\n")[0][2:].split()
            self._read([*interpreter, path])
            if not _SHELLS.isdisjoint(map(_family, interpreter)):
                self._read(self._split(text))
        elif path.endswith(".sh"):
            self._read(self._split(text))

    def _path_of(self, word: str) -> str:
        return os.path.join(self._directory, word.replace("\0", ""))

    def _split(self, text: str) -> list[str]:
        """A shell's words, near enough, with the person's variables put in."""
        lines = re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", " ")
        lexer = shlex.shlex(lines, posix=True, punctuation_chars=_PUNCTUATION)
        lexer.whitespace = " \t\r"
        lexer.whitespace_split = True
        lexer.commenters = ""
        try:
            words = list(lexer)
        except ValueError:  # a quote that does not close, as in a comment or a here-document
            words = re.findall(f"[{_PUNCTUATION}]|[^{_PUNCTUATION}\\s\"']+", lines)
        return list(self._expanded(words))

    def _expanded(self, words: list[str]) -> Iterator[str]:
        values = {**self._trust.environment, "PWD": self._directory}
        for word in words:
            from_home = re.sub("^~(?=/)", "$HOME", word)
            yield _VARIABLE.sub(lambda match: values.get(match[1], match[0]), from_home)


def _family(program: str) -> str:
    """Its name, without a folder or a version."""
    return re.sub(r"(?<=[a-z])[\d.]+$", "", os.path.basename(program))


def _ends_the_options(before: str, word: str) -> bool:
    """Whether the word is what an interpreter or a launcher runs. Later ones are its arguments."""
    is_a_value = before.startswith("-") and "=" not in before
    if is_a_value and before not in _OPTIONS_WITH_NO_VALUE:
        return False
    return not word.startswith("-") and word not in _SUBCOMMANDS
