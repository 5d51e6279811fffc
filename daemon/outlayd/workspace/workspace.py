"""Where a prompt's tools act: its directory, its guards, its sandbox and the secrets to mask."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlay_protocol.status import Access
from outlayd.config import SandboxConfig
from outlayd.workspace import masks, trust
from outlayd.workspace.guards import Guards
from outlayd.workspace.homes import Homes
from outlayd.workspace.person import Person
from outlayd.workspace.project.project import Project
from outlayd.workspace.project.secrets import Secrets
from outlayd.workspace.sandbox import bubblewrap
from outlayd.workspace.sandbox.hosts import Upstream
from outlayd.workspace.sandbox.sandbox import Sandbox
from outlayd.workspace.sandbox.shared import Spaces

PROJECTS_KEPT = 16  # with their surveys


@dataclass(frozen=True, slots=True)
class Workspace:
    directory: Path  # with links resolved
    access: Access
    environment: Mapping[str, str]  # the client's, without provider keys
    guards: Guards
    sandbox: Sandbox | None
    upstream: Upstream
    known_secrets: Callable[[], Mapping[str, str]]  # each value, with its name

    def masked(self, text: str, person: Person) -> str:
        secrets = {**self.known_secrets(), **self.guards.secret_values(person.allowed_kinds)}
        return masks.apply(text, secrets)

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()


async def has_sandbox(
    home: Home, access: Access, directory: Path, environment: Mapping[str, str]
) -> bool:
    """Whether commands will run in one. Only `ask` may do without, as a person approves each."""
    if access not in ("ask", "workspace"):
        return False
    try:
        if trust.is_too_wide(str(directory), environment):
            raise Refusal(
                "bad_request",
                f"{directory} is your home folder, or holds it or the system, and the sandbox has "
                "to keep those from commands. Start in a project's folder",
            )
        await bubblewrap.check(home)
    except Refusal as refusal:
        if access == "ask":
            return False
        raise Refusal(
            refusal.code,
            f"`workspace` cannot be used: {refusal.message}. Or use `--access ask`.",
        ) from None
    return True


class Workspaces:
    """What all of a daemon's workspaces share."""

    def __init__(self, home: Home, nursery: trio.Nursery) -> None:
        self._home = home
        self._nursery = nursery
        self._secrets = Secrets(home)
        self._project = lru_cache(PROJECTS_KEPT)(Project)
        self.spaces = Spaces()

    def open(
        self,
        session: int,
        directory: Path,
        access: Access,
        environment: Mapping[str, str],
        *,
        sandboxed: bool,
        settings: SandboxConfig,
        upstream: Upstream,
        keys: Callable[[], Mapping[str, str]],
    ) -> Workspace:
        """`keys` gives the secrets that are masked in every access mode."""
        place = os.fspath(directory)
        if access != "read-only":
            trust.remember(self._home, place, environment)
        project = self._project(trust.project_of(place, environment))
        homes = Homes(self._home, environment)
        guards = Guards(place, environment, settings.read, homes, project, self._secrets)
        sandbox = None
        if sandboxed and not guards.is_too_wide:
            trusted = trust.Trust(self._home, environment, place)
            sandbox = Sandbox(
                session, guards, trusted, settings, upstream, self.spaces, self._nursery
            )
        in_variables = {} if access == "full" else masks.secrets_in(environment.items())
        return Workspace(
            directory,
            access,
            environment,
            guards,
            sandbox,
            upstream,
            lambda: {**keys(), **in_variables},
        )
