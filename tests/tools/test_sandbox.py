import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from outlay_protocol.paths import Home

pytestmark = pytest.mark.usefixtures("needs_sandbox")
PYTHON = sys._base_executable
GIT = "git -c user.name=n -c user.email=n@example.com"


@pytest.fixture
def repository(agent, project):
    if not shutil.which("git", path=os.defpath):
        pytest.skip("git is not installed")
    subprocess.run(["git", "init", "-q"], cwd=project, env=agent.workspace.environment, check=True)
    return project / ".git"


async def fails(agent, command, **arguments):
    return (await agent.call("shell", command=command, **arguments)).is_error


def connecting(family, address):
    return f'{PYTHON} -S -c "import socket as s; s.socket(s.{family}).connect({address!r})"'


async def test_writes_land_only_in_the_directory(agent, home, project):
    assert not await fails(agent, "echo x > inside")
    assert (project / "inside").read_text() == "x\n"
    await agent.call("shell", command="echo x > ~/outside; ln -s ~ up && echo x > up/outside")
    assert await fails(agent, "cat ~/outside")
    assert await fails(agent, "touch /usr/outside || touch /outside || touch /dev/outside")
    assert not (home / "outside").exists()


async def test_the_temp_folder_is_private(agent):
    made = (await agent.text("shell", command="mktemp")).split("\n")
    assert made[1] == "[Exit status 0]" and not os.path.exists(made[0])


async def test_there_is_no_network_unless_the_command_runs_outside(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connecting("AF_INET", server.getsockname())
        assert await fails(agent, command)
        assert not await fails(agent, command, unsandboxed=True)


async def test_outlays_socket_and_those_in_tmp_are_out_of_reach(agent):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        top = Path(scratch).resolve()
        (top / "project/run").mkdir(parents=True)
        agent = agent.but(
            directory=top / "project",
            outlay=Home(top / "config.toml", top / "project/run"),
        )
        for path in (top / "other.sock", top / "project/run/outlay.sock"):
            with socket.create_server(str(path), family=socket.AF_UNIX):
                assert await fails(agent, connecting("AF_UNIX", str(path)))
                assert not await fails(agent, connecting("AF_UNIX", str(path)), unsandboxed=True)


async def test_the_daemons_process_is_out_of_sight(agent):
    look = f"grep -qx {os.getpid()} <(ls /proc)"
    assert await fails(agent, look)
    assert not await fails(agent, look, unsandboxed=True)


@pytest.mark.parametrize("directory", ["project", "apps"])
async def test_credentials_and_outlays_files_are_hidden(agent, home, directory):
    agent = agent.but(directory=home / directory)
    command = "cat ~/.ssh/id_test ~/.netrc ~/apps/outlay/config.toml"
    assert "secret" not in await agent.text("shell", command=command)
    assert (await agent.text("shell", command=command, unsandboxed=True)).count("secret") == 3
    assert await fails(agent, "echo x > ~/apps/outlay/config.toml")
    assert await fails(agent, "mv ~/apps/outlay ~/apps/moved")


async def test_outlays_files_cannot_be_created_either(agent, project):
    environment = {**agent.workspace.environment, "OUTLAY_HOME": str(project / "outlay")}
    agent = agent.but(environment=environment)
    assert await fails(agent, "mkdir -p outlay/state && echo x > outlay/state/outlay.db")
    await agent.call("shell", command="echo x > outlay/config.toml")
    assert (project / "outlay/config.toml").read_text() == ""


async def test_a_venv_under_home_works(agent, home):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", home / "venv"], check=True)
    agent = agent.but(environment={"HOME": str(home), "PATH": f"{home}/venv/bin:{os.defpath}"})
    text = await agent.text("shell", command="python -c 'import sys; print(sys.prefix)'")
    assert text == f"{home}/venv\n[Exit status 0]"


async def test_git_commits_but_its_hooks_and_config_stay(agent, repository):
    commit = f"touch a && git add a && {GIT} commit -qm m"
    assert await agent.text("shell", command=commit) == "[Exit status 0]"
    config = (repository / "config").read_text()
    shutil.rmtree(repository / "hooks")
    for command in (
        "mkdir -p .git/hooks && echo x > .git/hooks/pre-commit",
        "git config core.pager x",
        "echo x >> .git/config",
        "ln .git/config alias",
        "mv .git/hooks .git/old",
        "mv .git old",
    ):
        assert await fails(agent, command), command
    await agent.call("shell", command="echo ../elsewhere > .git/commondir")
    assert not (repository / "commondir").exists()
    assert (repository / "config").read_text() == config


@pytest.fixture
def checkouts(agent, repository):
    """A repository and its linked work tree, under a folder that the sandbox makes private."""
    script = f"""
        git init -q main && cd main && mkdir sub && echo a > sub/f && echo a > top && git add .
        {GIT} commit -qm first && git worktree add -q ../linked
        echo b | tee sub/f ../linked/sub/f ../beside
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        subprocess.run(
            ["sh", "-ec", script], cwd=scratch, env=agent.workspace.environment, check=True
        )
        yield Path(scratch).resolve()


@pytest.mark.parametrize("directory", ["main/sub", "linked", "linked/sub"])
async def test_git_commits_from_a_package_or_a_linked_work_tree(agent, checkouts, directory):
    agent = agent.but(directory=checkouts / directory)
    reading = "git status --porcelain && git diff --name-only && git log --format=%s"
    assert await agent.text("shell", command=reading) == " M sub/f\nsub/f\nfirst\n[Exit status 0]"
    commit = f"touch new && git add -A . && {GIT} commit -qm second && git log --format=%s"
    assert await agent.text("shell", command=commit) == "second\nfirst\n[Exit status 0]"
    common, own = checkouts / "main/.git", checkouts / "main/.git/worktrees/linked"
    for path in ("hooks/pre-commit", "config", "commondir", "config.worktree", "worktrees/new"):
        assert await fails(agent, f"echo x >> {common}/{path}"), path
    for path in ("commondir", "gitdir", "config.worktree"):
        assert await fails(agent, f"echo x >> {own}/{path}"), path
    assert await fails(agent, f"mv {common}/worktrees {common}/old || mv {own} {common}/old")
    assert not {"commondir", "config.worktree"} & set(os.listdir(common))
    await agent.call("shell", command=f"echo b > {checkouts}/main/top")
    assert (checkouts / "main/top").read_text() == "a\n"
    assert await fails(agent, f"cat {checkouts}/beside")


async def test_a_git_file_opens_no_repository_that_does_not_name_it(agent, checkouts):
    (checkouts / "other").mkdir()
    agent = agent.but(directory=checkouts / "other")
    assert not await fails(agent, "echo gitdir: ../main/.git/worktrees/linked > .git")
    assert await fails(agent, "cat ../main/.git/HEAD")


async def test_hooks_that_are_a_link_stay_too(agent, repository, put):
    put("scripts/hooks/pre-commit")
    shutil.rmtree(repository / "hooks")
    (repository / "hooks").symlink_to("../scripts/hooks")
    assert not await fails(agent, "touch scripts/other")
    for command in ("rm .git/hooks", "echo x > scripts/hooks/pre-commit", "mv scripts old"):
        assert await fails(agent, command), command


async def test_a_worktrees_git_file_stays(agent, put):
    put(".git", "gitdir: elsewhere\n")
    assert not await fails(agent, "cat .git")
    assert await fails(agent, "echo 'gitdir: mine' > .git")


async def test_a_command_inherits_no_descriptor(agent, repository):
    assert await agent.text("shell", command="ls /proc/self/fd") == "0\n1\n2\n3\n[Exit status 0]"
