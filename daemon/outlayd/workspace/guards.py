"""What one session may not read or change. The file tools and the sandbox both take it from here.

Nothing is settled in advance: a person may save a secret, or make a link, at any moment. Every
method blocks.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from outlay_protocol import installation
from outlayd.workspace import homes, masks, paths, trust
from outlayd.workspace.homes import Homes
from outlayd.workspace.person import visible
from outlayd.workspace.project import autorun, repository, secrets
from outlayd.workspace.project.project import Project
from outlayd.workspace.project.secrets import Secrets


def kind_of_allowing(real: str) -> str:
    """The kind of the approval that lets a session have a withheld file."""
    return visible(f"withheld file {real}")


def _is_secret_link(path: str) -> bool:
    return secrets.has_telling_name(path) and os.path.islink(path)


class Guards:
    def __init__(
        self,
        directory: str,
        environment: Mapping[str, str],
        read: Iterable[str],
        known_homes: Homes,
        project: Project,
        known_secrets: Secrets,
    ) -> None:
        """`read` has more paths that the person's config lets the session read."""
        self.directory = directory
        self.homes = known_homes
        self.project = project
        self.secrets = known_secrets
        self.is_too_wide = trust.is_too_wide(directory, environment)
        self._environment = environment
        self._home_folder = paths.home_folder(environment)
        self._read = list(read)
        self._links: dict[str, str] = {}  # to files that only the link's name marks as secrets
        self._values: dict[str, dict[str, str]] = {}  # the secrets in each withheld file

    @cached_property
    def git_config(self) -> repository.Config:
        return repository.read_config(self.project.top, self._environment)

    def readable(self) -> list[str]:
        """The paths of `sandbox.read`, less any to which an agent could have laid the way."""
        if not self._read:
            return []
        named = (
            self._home_folder + path[1:] if path.partition("/")[0] == "~" else path
            for path in self._read
        )
        absolute = (os.path.abspath(os.path.join(self.directory, path)) for path in named)
        trusted = trust.Trust(self.homes.own, self._environment, self.directory)
        return [
            path
            for path in absolute
            if not any(trusted.holds(link) for link in paths.links_on_the_way(path))
        ]

    def readable_reals(self) -> list[str]:
        """The same paths, with their links resolved."""
        return list(map(os.path.realpath, self.readable()))

    @cached_property
    def credentials(self) -> list[str]:
        """The usual ones, except any that the session was started in or that config names."""
        home = os.path.realpath(self._home_folder)
        places = (f"{home}/{name}" for name in secrets.CREDENTIALS)
        reals = (os.path.realpath(path) if os.path.lexists(path) else path for path in places)
        wanted = [self.directory, *self.readable_reals()]
        return [real for real in reals if not any(paths.within(path, real) for path in wanted)]

    def withheld(self, files: Iterable[str], allowed_kinds: Collection[str]) -> set[str]:
        """The real paths of those that are secrets, and that the person has not allowed."""
        # A file is as secret as any link to it.
        names = {*files}
        names.update([self._links[name] for name in names & self._links.keys()])
        found = self.secrets.withheld(names)
        if found:
            self._links |= {
                os.path.realpath(name): name for name in names - found if _is_secret_link(name)
            }
        named = set(self.readable_reals()) if found else set()
        withheld = {real for real in found - named if kind_of_allowing(real) not in allowed_kinds}
        for real in withheld:
            self._learn_values(real)
        return withheld

    def _learn_values(self, real: str) -> None:
        text = paths.first_bytes(real, secrets.BYTES_READ_MAX).decode(errors="replace")
        self._values[real] = masks.secrets_in_settings(text)

    def look_at_the_top(self, allowed_kinds: Collection[str]) -> None:
        """Learn the likeliest secrets, and where their links lead, with no survey."""
        for real in self.readable_reals():
            if not paths.within(real, self.project.top):
                self._learn_values(real)  # a tool's settings are shown for the tool, not the model
        with suppress(OSError):
            files = (os.path.join(self.directory, name) for name in os.listdir(self.directory))
            self.withheld(filter(secrets.has_telling_name, files), allowed_kinds)

    def secret_values(self, allowed_kinds: Collection[str]) -> dict[str, str]:
        """Of the withheld files that have been met so far. This one does not block."""
        files = [real for real in list(self._values) if kind_of_allowing(real) not in allowed_kinds]
        return {value: name for real in files for value, name in self._values[real].items()}

    def read_only(self) -> list[str]:
        """What could be written from the directory, and is later run by git or by Outlay."""
        dot_git = f"{self.project.top}/.git"
        git_folders = repository.git_folders(self.project.top)
        kept = [] if os.path.isdir(dot_git) and git_folders else [dot_git]
        for folder in git_folders:
            settings = [f"{folder}/{name}" for name in repository.SETTINGS]
            kept += settings
            # A link cannot be mounted over. Only a read-only folder keeps it from being replaced.
            if any(map(os.path.islink, settings)):
                kept.append(folder)
        if len(git_folders) > 1:  # these are the main work tree's
            kept += [f"{git_folders[0]}/HEAD", f"{git_folders[0]}/index"]
        code = set(map(os.path.realpath, homes.installed_code())) - {self.directory}
        kept += [real for real in code if paths.within(real, self.directory)]
        libraries = map(os.path.realpath, installation.import_folders())
        if any(paths.within(self.directory, folder) for folder in libraries):
            kept.append(self.directory)
        return list(map(os.path.realpath, kept))

    def runs_unasked(self, real: str, data: bytes) -> bool:
        """Whether some other program would run this file by itself."""
        top = self.project.top
        if not autorun.can_run_something(real, data):
            return False
        if autorun.has_such_a_name(real.removeprefix(top)):
            return True
        if self.is_too_wide:
            search_path = self._environment.get("PATH", "").split(":")
            is_a_dotfile = real.startswith(f"{os.path.realpath(self._home_folder)}/.")
            return is_a_dotfile or os.path.dirname(real) in search_path
        if any(paths.within(real, named) for named in self.git_config.runs if named != top):
            return True
        links = filter(os.path.islink, self.project.survey().notable)
        return any(
            autorun.has_such_a_name((link + real.removeprefix(target)).removeprefix(top))
            for link in links
            if paths.within(real, target := os.path.realpath(link))
        )
