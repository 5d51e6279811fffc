"""What a command did to files that need care, as seen by comparing them before and after it."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from outlayd.tools import diffs, paths
from outlayd.tools.base import Context, cut_output, printable
from outlayd.workspace.guards import Guards
from outlayd.workspace.paths import reopen_folder, within
from outlayd.workspace.person import Question
from outlayd.workspace.project import autorun, repository
from outlayd.workspace.project.autorun import Change, Version
from outlayd.workspace.project.survey import Findings

DIFF_BYTES_MAX = 200_000
RUNS_UNASKED = "which other programs run by themselves"


class Oversight:
    """Of one command. Its methods block."""

    def __init__(self, guards: Guards, command: str, *, sandboxed: bool) -> None:
        self._guards = guards
        self._command = command
        self._sandboxed = sandboxed
        self.findings = guards.project.survey()
        self._read_only = list(filter(os.path.lexists, guards.read_only())) if sandboxed else []
        named = self._named_in(self.findings)
        self._not_its_own = {path for path in named if not guards.secrets.is_agents_own(path)}
        self._secret_files = guards.secrets.withheld(self.findings.notable) if sandboxed else set()
        self._index_before = repository.index_change(guards.project.top)
        guards.project.command_starts(self.findings, guards.git_config.runs)

    def finish(self) -> tuple[list[Change], list[Change]]:
        """The command's changes, and those that are more likely the person's.

        The second are to read-only files. Whoever replaces one from outside also lifts its
        protection, for the moment that it takes to end the command.
        """
        guards = self._guards
        findings = self._survey_reopened() if self._sandboxed else guards.project.survey()
        changes = guards.project.command_ended(findings, guards.git_config.runs)
        if self._sandboxed:  # outside it, a command can fetch real secrets
            for path in self._named_in(findings) - self._not_its_own:
                if not _within_any(path, self.findings.closed):
                    guards.secrets.note_agents_own(path)
        its_own = [change for change in changes if not _within_any(change.path, self._read_only)]
        return its_own, [change for change in changes if change.path in self._read_only]

    def secrets_added_to_git(self) -> list[str]:
        """git has only a stand-in of such a file, but the person's next commit would add it."""
        top = self._guards.project.top
        if not self._secret_files or repository.index_change(top) == self._index_before:
            return []
        return sorted(repository.tracked(top, self._secret_files))

    def _survey_reopened(self) -> Findings:
        """git and editors can use files in a folder that the survey may not list."""
        tried = set(self.findings.closed)
        while True:
            findings = self._guards.project.survey()
            newly_closed = set(findings.closed) - tried
            if not newly_closed:
                return findings
            for folder in newly_closed:
                reopen_folder(folder)
            tried |= newly_closed

    def _named_in(self, findings: Findings) -> set[str]:
        """A file that the command does not name may have been saved by the person meanwhile."""
        return {path for path in findings.notable if os.path.basename(path) in self._command}


def _within_any(path: str, folders: list[str]) -> bool:
    return any(within(path, folder) for folder in folders)


@asynccontextmanager
async def overseen(
    context: Context, command: str, remarks: list[str], *, sandboxed: bool
) -> AsyncIterator[Findings]:
    """Afterwards, the person is asked about each file that runs unasked, or else told of it."""
    guards = context.workspace.guards
    if guards.is_too_wide:
        yield Findings([], [], is_complete=False)
        return
    oversight = await trio.to_thread.run_sync(
        lambda: Oversight(guards, command, sandboxed=sandboxed)
    )
    changes: list[Change] = []
    doubtful: list[Change] = []
    try:
        try:
            yield oversight.findings
        finally:
            with trio.CancelScope(shield=True):
                changes, doubtful = await trio.to_thread.run_sync(oversight.finish)
                for path in await trio.to_thread.run_sync(oversight.secrets_added_to_git):
                    _warn_of_tracking(context, path, remarks)
        if context.person.attends and context.workspace.access != "full":
            await _review(context, changes, remarks)
    finally:
        _flag(context, changes + doubtful)


def _warn_of_tracking(context: Context, path: str, remarks: list[str]) -> None:
    name = printable(paths.shown(context.workspace, path))
    warning = f"A command added the secret file {name} to git. Undo that with git rm --cached."
    context.person.note(warning)
    remarks.append(warning)


def _flag(context: Context, changes: list[Change]) -> None:
    for change in changes:
        context.person.flag(printable(paths.shown(context.workspace, change.path)))


async def _review(context: Context, changes: list[Change], remarks: list[str]) -> None:
    """Each change that the person has a say in is removed from `changes`."""
    workspace = context.workspace
    project = workspace.guards.project
    taken_back: dict[Change, Path] = {}

    def take_back() -> None:
        for change in list(changes):
            if change.can_be_taken_back:
                with suppress(OSError):
                    copy = _keep_copy(context, change)
                    project.restore(change.path, change.before)
                    taken_back[change] = copy
                    changes.remove(change)

    def make_again() -> None:
        for change, copy in list(taken_back.items()):
            now = autorun.version_of(change.path)
            if (now and now.data) == (change.before and change.before.data):
                with suppress(OSError):
                    project.restore(change.path, change.after)
                    del taken_back[change]
                    copy.unlink()

    def still_in_git() -> list[Change]:
        files = [change.path for change in taken_back]
        blobs = repository.tracked(project.top, files) if files else {}
        staged = (change for change in taken_back if change.path in blobs)
        return [one for one in staged if repository.is_content_of(blobs[one.path], one.after.data)]

    def name_of(change: Change) -> str:
        return printable(paths.shown(workspace, change.path))

    if not changes:
        return
    try:
        await trio.to_thread.run_sync(take_back)
        names = ", ".join(map(name_of, taken_back))
        shown = (
            diffs.unified(name_of(one), _text(one.before), _text(one.after)) for one in taken_back
        )
        detail = workspace.masked(cut_output("".join(shown), DIFF_BYTES_MAX), context.person)
        summary = f"Keep a command's change to {names}, {RUNS_UNASKED}"
        if taken_back and await context.person.allows(
            Question.of(f"write to {names}", summary, detail)
        ):
            await trio.to_thread.run_sync(make_again)
        for change in await trio.to_thread.run_sync(still_in_git):
            warning = f"git still has the change to {name_of(change)}, staged or in a commit."
            context.person.note(warning)
            remarks.append(warning)
    finally:
        for change, copy in taken_back.items():
            note = f"A change to {name_of(change)} was taken back. It is in {copy}."
            context.person.note(printable(note))
            remarks.append(f"The user did not keep the change to {name_of(change)}; it is undone.")


def _copies_folder(context: Context) -> Path:
    return context.workspace.guards.homes.own.state / "taken-back"


def _keep_copy(context: Context, change: Change) -> Path:
    """The person may have made the change themselves while the command ran."""
    folder = _copies_folder(context)
    folder.mkdir(exist_ok=True)
    when = time.strftime("%Y%m%d-%H%M%S")
    copy = folder / f"{context.run}-{when}-{os.urandom(3).hex()}-{os.path.basename(change.path)}"
    copy.write_bytes(change.after.data)
    return copy


def _text(version: Version | None) -> str:
    if version is None:
        return ""
    text = version.data.decode(errors="backslashreplace")
    return f"(a link to {text})\n" if version.is_link else text


async def after_interruption(context: Context, since_s: float) -> None:
    """The daemon died during a command, so tell the person of all that it may have changed."""
    guards = context.workspace.guards

    def changed() -> list[Change]:
        return guards.project.changed_since(since_s, guards.git_config.runs)

    if not guards.is_too_wide:
        _flag(context, await trio.to_thread.run_sync(changed))
    for copy in sorted(_copies_folder(context).glob(f"{context.run}-*")):
        context.person.note(printable(f"A command's change was taken back. It is in {copy}."))
