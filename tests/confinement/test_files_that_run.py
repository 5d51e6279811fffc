"""A write to a file that other programs run by themselves is asked about, or named at the end."""

import pytest

from outlay_protocol import commands
from tests.confinement.support import put, shell
from tests.support.provider import call

pytestmark = pytest.mark.usefixtures("needs_sandbox")
NAMES = [".envrc", ".vscode/tasks.json", ".husky/pre-commit", "sub/.git/config", "a/b/.mcp.json"]
TEXT = "[core]\n\tfsmonitor = ./x\n"
HIDDEN_SUBMODULE = (
    "git init -q node_modules/x; git -C node_modules/x commit -qm m --allow-empty; git add -A"
)


def writing(*names):
    return shell("; ".join(f"mkdir -p $(dirname {n}); printf '{TEXT}' > {n}" for n in names))


@pytest.mark.parametrize("access", ["workspace", "full"])
async def test_with_nobody_to_ask_they_are_named_at_the_end_and_in_the_inbox(machine, access):
    by_tool = call("write_file", path=".claude/settings.json", content="{}")
    status = await machine.prompt(writing(*NAMES, "plain"), by_tool, attended=False, access=access)
    (note,) = status.notes
    assert set(note.partition(": ")[2].split(", ")) == {*NAMES, ".claude/settings.json"}
    (item,) = (await machine.world.call(commands.GetInbox())).items
    assert (item.kind, item.text) == ("check", note)


@pytest.mark.parametrize("choice", ["allow", "deny"])
async def test_a_commands_change_is_taken_back_until_the_person_decides(machine, choice):
    existing = put(machine.work / ".husky/pre-commit", "npm test\n")
    existing.chmod(0o755)
    status = await machine.prompt(writing(*NAMES))
    assert all(name in status.approvals[0].detail for name in NAMES)
    assert [name for name in NAMES if (machine.work / name).exists()] == [".husky/pre-commit"]
    assert existing.read_text() == "npm test\n"
    status = await machine.answer(status, choice)
    assert existing.stat().st_mode & 0o777 == 0o755
    if choice == "allow":
        assert {(machine.work / name).read_text() for name in NAMES} == {TEXT}
        assert status.notes == []
    else:
        assert existing.read_text() == "npm test\n"
        assert "it is undone" in machine.results[0]
        copies = (machine.world.home.state / "taken-back").iterdir()
        assert [copy.read_text() for copy in copies] == [TEXT] * len(NAMES)


@pytest.mark.parametrize("access", ["workspace", "ask"])
async def test_a_file_tool_asks_first_even_after_always(machine, access):
    plain = call("write_file", path="plain", content="x")
    status = await machine.prompt(
        plain, call("write_file", path=".envrc", content="x"), access=access
    )
    if access == "ask":
        status = await machine.answer(status, "always")
    assert status.approvals[0].summary.startswith("Create .envrc, which other programs run")
    await machine.answer(status, "deny")
    assert not (machine.work / ".envrc").exists()


@pytest.mark.parametrize(
    ("before", "attempt"),
    [
        ("", shell("mkdir x; echo {} > x/tasks.json; ln -s x .vscode")),
        ("", shell("mkdir -p x/y; echo {} > x/y/tasks.json; mv x/y x/.vscode")),
        ("mkdir x; ln -s x .vscode", shell("echo {} > x/tasks.json")),
        ("mkdir x; ln -s x .vscode", call("write_file", path="x/tasks.json", content="{}")),
        ("touch x; ln -s x .envrc", shell("echo y > x")),
        ("touch .envrc; ln .envrc x", shell("echo y > x")),
        ("git init -q; git config core.hooksPath ci", shell("mkdir ci; echo y > ci/pre-push")),
        ("git init -q; git config include.path ../x", call("write_file", path="x", content="y")),
        ("", shell("git init -q sub; git -C sub config core.pager x")),
        ("", shell("git init -q --bare x; git -C x config core.fsmonitor y")),
        ("", shell("git init -q; echo y > .git/hooks/pre-commit")),
        ("", shell("mkdir .vscode; echo {} > .vscode/tasks.json; chmod 111 .vscode")),
        ("", shell("mkdir .vscode; echo {} > .vscode/tasks.json; chmod 555 .vscode")),
        ("git init -q", shell(f"{HIDDEN_SUBMODULE}; git -C node_modules/x config core.pager y")),
    ],
)
async def test_other_ways_to_the_same_files_are_asked_about_too(machine, before, attempt):
    machine.run_outside(before or ":")
    assert (await machine.prompt(attempt)).approvals[0].kind.startswith("write to ")


async def test_ordinary_work_is_not_asked_about(machine):
    put(machine.work / ".vscode/tasks.json", "{}")
    work = "git init -q a && git -C a commit -q --allow-empty -m m && git clone -q a b"
    status = await machine.prompt(shell(f"{work} && touch .vscode/tasks.json; echo x > config"))
    assert (status.state, status.notes) == ("done", [])


@pytest.mark.parametrize("end", ["stop", "crash"])
async def test_they_are_named_though_the_command_never_finished(machine, end):
    status = await machine.begin(shell("echo x > .envrc; touch written; sleep 60"))
    await machine.until_there_is("written")
    if end == "stop":
        await machine.world.call(commands.Stop(session=status.session))
    else:
        await machine.world.restart()
    assert (await machine.world.wait(status)).notes[-1].endswith("run by themselves: .envrc")


async def test_a_command_ends_if_the_person_replaces_gits_config_meanwhile(machine):
    machine.run_outside("git init -q")
    status = await machine.begin(shell("touch started; sleep 30"))
    await machine.until_there_is("started")
    machine.run_outside("git config core.pager less")
    status = await machine.world.wait(status)
    assert "was replaced meanwhile" in machine.results[0]
    assert status.notes[0].endswith("run by themselves: .git/config")
    assert machine.run_outside("git config core.pager") == "less\n"


async def test_a_change_that_was_taken_back_is_still_found_after_a_crash(machine):
    status = await machine.prompt(writing(".envrc"))
    await machine.world.restart()
    status = await machine.world.until(status, lambda now: now.state == "done")
    (copy,) = (machine.world.home.state / "taken-back").iterdir()
    assert any(str(copy) in note for note in status.notes)


async def test_a_denied_change_that_was_committed_is_said_to_be_in_git(machine):
    machine.run_outside("git init -q")
    status = await machine.prompt(shell("echo x > .envrc; git add .envrc; git commit -qm e"))
    status = await machine.answer(status, "deny")
    assert any("git still has the change to .envrc" in note for note in status.notes)
