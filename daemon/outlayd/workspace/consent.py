"""A person's consent to run a project's code outside the sandbox, until that code changes."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

import trio

from outlayd.workspace import trust
from outlayd.workspace.command_lines import CODE_SUFFIXES
from outlayd.workspace.homes import digest_of
from outlayd.workspace.person import Person, Question

# Besides source files, these say what a launcher runs.
_MANIFESTS = (
    *(".toml", "package.json", "deno.json", ".npmrc", ".yarnrc.yml", "requirements.txt", "go.mod"),
    *("akefile", "justfile", "Gemfile", "pom.xml", ".gradle", "-version", ".env", "pyvenv.cfg"),
)


class Consent:
    """To one command. A file can load any other, so it covers all the code in their projects."""

    def __init__(
        self, question: Question, files: Sequence[str], directory: str, trusted: trust.Trust
    ) -> None:
        self._question = question
        self._files = set(map(os.path.realpath, files))
        project = trust.project_of(directory, trusted.environment)
        self._projects = sorted({trusted.project_with(file) or project for file in files})
        self._record = trust.records_of(trusted.home) / digest_of(project)

    async def is_given(self, person: Person | None) -> bool:
        """Asks the person, unless they have allowed the code as it now stands."""
        while not (token := self._record / await self._token()).exists():
            # With the code in its kind, "always" does not reach past the next change either.
            kind = f"{self._question.kind} {token.name[-8:]}"
            question = Question(kind, self._question.summary, self._question.detail)
            if person is None or not await person.allows(question):
                return False
            self._record.mkdir(parents=True, exist_ok=True)
            token.touch()
        return True

    async def _token(self) -> str:
        def compute() -> str:
            stamps = sorted(self._stamps())
            return "consent-" + digest_of(repr((self._question.summary, stamps)))

        return await trio.to_thread.run_sync(compute, abandon_on_cancel=True)

    def _stamps(self) -> Iterator[tuple[str, int, int]]:
        """The time of a file's last change, which no program can set."""
        for project in self._projects:
            for folder, folders, names in os.walk(project):
                if ".git" in folders:
                    folders.remove(".git")
                for path in (os.path.join(folder, name) for name in names):
                    with suppress(OSError):
                        status = os.stat(path)
                        is_code = path.endswith((*CODE_SUFFIXES, *_MANIFESTS))
                        if is_code or status.st_mode & stat.S_IXUSR or path in self._files:
                            yield path, status.st_ino, status.st_ctime_ns
