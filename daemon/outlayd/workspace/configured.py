"""Running a line of shell from the person's config, such as `api_key_command`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from outlay_protocol.errors import Refusal
from outlayd.workspace import processes
from outlayd.workspace.command_lines import variables_in
from outlayd.workspace.trust import Trust


class Configured:
    """One that would run a project's file runs in the sandbox, as nobody can be asked so early."""

    def __init__(self, text: str, trust: Trust) -> None:
        """This blocks."""
        self._text = text
        self._trust = trust
        self._launch = processes.configured(text, trust)

    @property
    def caveat(self) -> str | None:
        """Why it runs in the sandbox, if it does."""
        if isinstance(self._launch, processes.Launch):
            return None
        return (
            f"It runs {self._launch.files[0]}, which an agent could change, so it may run only in "
            "the sandbox, with no network, home folder or secret files. Use a copy that lies "
            "outside the project, or a Python in which the project is not installed."
        )

    @asynccontextmanager
    async def running(
        self, *, stdin: int = processes.DEVNULL, stdout: int = processes.DEVNULL
    ) -> AsyncIterator[trio.Process]:
        if isinstance(self._launch, processes.Launch):
            async with processes.running(self._launch, stdin=stdin, stdout=stdout) as process:
                yield process
            return
        from outlayd.workspace.sandbox import bubblewrap, variables

        project = self._trust.project_with(self._launch.files[0])
        if project is None:
            raise Refusal("no_sandbox", f"{self._launch.files[0]} has just changed")
        await bubblewrap.check(self._trust.home)
        environment = variables.in_sandbox(self._trust.environment, variables_in(self._text))
        command = ["/bin/sh", "-c", self._text]
        async with bubblewrap.apart(
            command, environment, self._trust, project, stdin, stdout
        ) as process:
            yield process
