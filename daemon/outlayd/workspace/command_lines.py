"""Reading a command from the person's config, to see whether it would run a project's file.

The reading follows the command into the person's own shell scripts, and to the interpreter that a
script names. It is the second of two defences. The first is that the command runs with
`Trust.safe_environment`, so that it finds nothing of a project's unless it spells out the path.

A script cannot be read exactly. So whatever it might take from the current directory counts as
looking there, and the command is then started in a folder where there is nothing to find.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from glob import escape, glob
from itertools import pairwise
from typing import Literal

from outlayd.workspace import paths
from outlayd.workspace.trust import Trust

CODE_SUFFIXES = (
    *(".py", ".pyc", ".pth", ".so", ".js", ".mjs", ".cjs", ".ts", ".mts", ".node", ".wasm"),
    *(".sh", ".bash", ".zsh", ".rb", ".pl", ".php", ".lua", ".jar", ".class", ".go", ".rs"),
    *(".jsx", ".tsx", ".cts", ".java", ".kts", ".cs", ".ex", ".exs", ".fish"),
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
_OUTPUT_TO = (">", ">>", ">&")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
# A line of a .pth file, or a string in the finder that setuptools writes beside one.
_INSTALLED_FROM = re.compile(r"(?m)(?:^|')(/[^'\n]+)")

Role = Literal["program", "code", "data"]


def variables_in(text: str) -> set[str]:
    return set(_VARIABLE.findall(text))


class Reading:
    """What a command would do if it started in `directory`, with `environment`."""

    def __init__(
        self, words: Iterable[str], directory: str, environment: Mapping[str, str], trust: Trust
    ) -> None:
        self.project_files: list[str] = []  # that it would run
        self.looks_in_directory = False  # for code, or for settings that can name code
        self.needs_directory = False  # it has a line of shell with a relative path in it
        self._directory = directory
        self._entered: list[str] = []  # the folders that it may have gone to with `cd`
        self._environment = {**environment, "PWD": "."}
        self._trust = trust
        self._followed: set[str] = set()
        self._scripts_open = 0
        self._read(list(words))

    def _read(self, words: list[str]) -> None:
        role: Role = "program"
        evaluates = "eval" in words or any(
            before == "|" and _family(word) in _SHELLS for before, word in pairwise(words)
        )
        for place, (before, word) in enumerate(pairwise(["", *words])):
            if not word.strip(_PUNCTUATION):
                if word not in ("<", *_OUTPUT_TO):
                    role = "program"
                continue
            if role == "code" and re.fullmatch(r"-[a-z]*c", before):
                self._read_line(word)
                role = "data"
                continue
            if ("$(" in word or "`" in word) and word not in self._followed:
                self._followed.add(word)
                self._read(self._split(word))
            if before in _OUTPUT_TO:
                continue
            if role == "program" and _LEADS_TO_A_PROGRAM.fullmatch(word):
                self._see_value(word, "code" if re.match(r"\w*(PATH|ENV|OPT)", word) else "data")
            elif role == "program":
                role = self._see_program(word, words[place + 1 :])
            else:
                self._see_value(word, "code" if evaluates else role)
                if before == "cd":
                    self._entered.append(self._path_of(word))
                if _ends_the_options(before, word):
                    role = "data"

    def _read_line(self, line: str) -> None:
        """What follows `sh -c`."""
        words = self._split(line)
        if not self._scripts_open:
            values = (word.rpartition("=")[2] for word in words)
            self.needs_directory |= any(value.split("/")[0] in (".", "..") for value in values)
        self._read(words)

    def _see_program(self, word: str, arguments: list[str]) -> Role:
        """Returns the role of the words that follow it."""
        names = {_family(word)}
        self.looks_in_directory |= "$" in word  # it could be any program
        if found := word if "/" in word else shutil.which(word, path=self._environment["PATH"]):
            path = self._path_of(found)
            names.add(_family(os.path.realpath(path)))
            self._see_code(found)
            self._see_installation(path)
        if names & _INTERPRETERS:
            script = next((one for one in arguments if one != "-u"), "-")
            self.looks_in_directory |= not os.path.isfile(self._path_of(script))
        self.looks_in_directory |= bool(names & _LAUNCHERS)
        return "code" if names & (_INTERPRETERS | _LAUNCHERS | _READS_CODE) else "data"

    def _see_installation(self, program: str) -> None:
        """A Python can import from each project that is installed in it as editable."""
        for path in (program, *self._behind_shim(program)):
            self._see_code(path)
            if _family(path) not in ("python", "pypy"):
                continue
            for source in _editable_sources(path, paths.home_folder(self._environment)):
                if self._trust.project_with(source):
                    self.project_files.append(source)

    def _behind_shim(self, program: str) -> list[str]:
        """What pyenv may run for it, where no project chooses the version."""
        root, is_shim, name = program.rpartition("/shims/")
        if not is_shim:
            return []
        chosen = self._environment.get("PYENV_VERSION") or _text_of(f"{root}/version")
        versions = chosen.replace(":", " ").split()
        return [
            path
            for version in versions
            for path in glob(f"{escape(root)}/versions/{escape(version)}*/bin/{escape(name)}")
        ]

    def _see_value(self, word: str, role: Role) -> None:
        value = word.partition("=")[2] or word
        self.looks_in_directory |= role == "code" and "$" in value
        for part in {value, *value.split(":")}:
            path = self._path_of(part)
            is_run = role == "code" and part and os.path.lexists(path)
            if is_run or (os.path.isfile(path) and path.endswith(CODE_SUFFIXES)):
                self._see_code(part)
            elif role == "code" and "/" not in part:
                self._see_package(part)

    def _see_package(self, name: str) -> None:
        """Away from the project, npx would fetch a stranger's package of the same name."""
        path = os.path.join(self._directory, "node_modules/.bin", name)
        if self.looks_in_directory and os.path.isfile(path):
            self._see_code(path)

    def _see_code(self, word: str) -> None:
        path = self._path_of(word)
        is_from_directory = path != word and path == os.path.join(self._directory, word)
        if self._scripts_open and is_from_directory and self._trust.holds(self._directory):
            self.looks_in_directory = True
        elif self._trust.project_with(path):
            if os.path.lexists(path):
                self.project_files.append(os.path.normpath(path))
        elif path not in self._followed:
            self._followed.add(path)
            self._scripts_open += 1
            self._read_script(path)
            self._scripts_open -= 1

    def _read_script(self, path: str) -> None:
        text = _text_of(path)
        is_shell = path.endswith(".sh")
        if text.startswith("#!"):
            interpreter = text.partition("\n")[0][2:].split()
            self._read([*interpreter, path])
            is_shell = not _SHELLS.isdisjoint(map(_family, interpreter))
        if is_shell:
            self._read(self._split(text))

    def _path_of(self, word: str) -> str:
        name = word.replace("\0", "")
        places = [os.path.join(folder, name) for folder in (self._directory, *self._entered)]
        return next(filter(os.path.lexists, places), places[0])

    def _split(self, text: str) -> list[str]:
        """A shell's words, near enough, with the command's variables put in."""
        lines = re.sub(r"(?m)^[ \t]*#.*", "", text).replace("\\\n", " ")
        lexer = shlex.shlex(lines, posix=True, punctuation_chars=_PUNCTUATION)
        lexer.whitespace = " \t\r"
        lexer.whitespace_split = True
        lexer.commenters = ""
        try:
            words = list(lexer)
        except ValueError:  # a quote that does not close, as in a comment or a here-document
            words = re.findall(f"[{_PUNCTUATION}]|[^{_PUNCTUATION}\\s\"']+", lines)
        return list(map(self._expanded, words))

    def _expanded(self, word: str) -> str:
        from_home = re.sub("^~(?=/|$)", "$HOME", word)
        return _VARIABLE.sub(lambda match: self._environment.get(match[1], match[0]), from_home)


def _text_of(path: str) -> str:
    return os.fsdecode(paths.first_bytes(os.path.realpath(path), _SCRIPT_BYTES_MAX))


def _editable_sources(python: str, home: str) -> Iterator[str]:
    """The paths that an interpreter adds to its imports as it starts."""
    prefix = os.path.dirname(os.path.dirname(python))
    prefixes = [prefix]
    if "include-system-site-packages = false" not in _text_of(f"{prefix}/pyvenv.cfg"):
        prefixes += [os.path.dirname(os.path.dirname(os.path.realpath(python))), f"{home}/.local"]
        prefixes += ["/usr/local"] if "/usr" in prefixes else []
    for prefix in dict.fromkeys(prefixes):
        for name in ("*.pth", "__editable__*.py"):
            for file in glob(f"{escape(prefix)}/lib/p*/*-packages/{name}"):
                yield from _INSTALLED_FROM.findall(_text_of(file))


def _family(program: str) -> str:
    """Its name, without a folder or a version."""
    return re.sub(r"(?<=[a-z])[\d.]+$", "", os.path.basename(program))


def _ends_the_options(before: str, word: str) -> bool:
    """Whether the word is what an interpreter or a launcher runs. Later ones are its arguments."""
    is_a_value = before.startswith("-") and "=" not in before
    if is_a_value and before not in _OPTIONS_WITH_NO_VALUE:
        return False
    return not word.startswith("-") and word not in _SUBCOMMANDS
