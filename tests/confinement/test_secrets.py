"""The person's secrets reach neither a command, nor the provider, nor the database."""

import contextlib
import socket

import pytest

from outlay import Refused
from outlayd.workspace.sandbox import bubblewrap
from tests.confinement.support import program, put, shell
from tests.support.provider import call

pytestmark = pytest.mark.usefixtures("needs_sandbox")
SECRET = "made-up-5ecret-value"
PEM = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n"
# Reversed, so that no mask can hide what a command was able to read.
REVERSED = SECRET[::-1]


def assert_nothing_leaked(machine):
    assert machine.results
    assert not machine.leaked(SECRET)
    assert not machine.leaked(REVERSED)


async def test_variables_that_may_hold_a_secret_are_left_out(machine):
    machine.variables |= {
        "GITHUB_TOKEN": SECRET,
        "DATABASE_URL": f"postgres://me:{SECRET}@db/app",
        "PIP_INDEX_URL": f"https://me:{SECRET}@packages.test/simple",
        "https_proxy": f"http://me:{SECRET}@proxy.test",
        "INNOCENT_NAME": SECRET,
        "LANG": "C.UTF-8",
    }
    await machine.prompt(shell("env; cat /proc/*/environ /proc/*/cmdline | rev"))
    assert "LANG=C.UTF-8" in machine.results[0]
    assert_nothing_leaked(machine)


async def test_a_variable_is_passed_if_config_says_so_and_is_masked(machine):
    machine.world.configure(tables="[sandbox]\npass_env = ['MY_*', 'OPENAI_API_KEY']")
    machine.variables |= {"MY_TOKEN": SECRET, "MY_MODE": "fast", "OPENAI_API_KEY": "sk-made-up-1"}
    await machine.prompt(shell("echo $MY_MODE $MY_TOKEN $OPENAI_API_KEY.; echo $MY_TOKEN > got"))
    assert machine.results[0].startswith("fast [secret:MY_TOKEN] .\n")
    assert (machine.work / "got").read_text() == f"{SECRET}\n"
    assert_nothing_leaked(machine)


async def test_full_and_approved_commands_keep_the_persons_variables(machine):
    machine.variables["GITHUB_TOKEN"] = SECRET
    status = await machine.prompt(shell("echo $GITHUB_TOKEN | tee approved", unsandboxed=True))
    await machine.answer(status, "allow")
    assert_nothing_leaked(machine)
    await machine.prompt(shell("echo $GITHUB_TOKEN > full"), access="full")
    assert {(machine.work / name).read_text() for name in ("approved", "full")} == {f"{SECRET}\n"}


async def test_the_home_folder_and_other_projects_are_hidden_but_toolchains_run(machine):
    user = machine.user
    for name in (".bashrc", ".bash_history", "other/notes.txt", "bin/.token", "bin/api-token.txt"):
        put(user / name, SECRET)
    for name in (".cargo/credentials.toml", ".local/share/tool/login", "other/lib/code.py"):
        put(user / name, SECRET)
    put(user / ".gitconfig", f"[user]\nname = Made Up\n[github]\ntoken = {SECRET}\n")
    put(machine.world.root / "beside/notes.txt", SECRET)
    put(user / "other/.git/HEAD")
    program(user / "bin/mine", "echo mine")
    program(user / ".cargo/bin/cargo-like", "echo cargo")
    program(user / "other/bin/script", "echo script")
    installed = program(
        user / ".local/pipx/venvs/t/bin/tool", 'cat "$(dirname "$(realpath $0)")/../lib/x"'
    )
    put(user / ".local/pipx/venvs/t/lib/x", "tool\n")
    (user / ".local/bin").mkdir()
    (user / ".local/bin/tool").symlink_to(installed)
    for folder in (".cargo/bin", ".local/bin", "other/bin", ""):
        machine.add_to_path(user / folder)
    await machine.prompt(
        shell("mine; cargo-like; tool; script; git config user.name; touch ~/bin/new"),
        shell(f"find {user} {machine.world.root}/beside -type f | xargs cat | rev"),
    )
    assert machine.results[0].startswith("mine\ncargo\ntool\nscript\nMade Up\n")
    assert "Read-only file system" in machine.results[0]
    assert_nothing_leaked(machine)


async def test_a_link_that_an_agent_puts_on_the_path_shows_nothing(machine):
    put(machine.user / "private/bin/notes", SECRET)
    program(machine.user / "private/program", f"echo {SECRET}")
    machine.add_to_path(machine.work / "bin")
    machine.add_to_path(machine.work / ".venv/bin")
    machine.world.configure(tables="[sandbox]\nread = ['data']")
    plant = "ln -s ~/private/bin bin; ln -s ~/private data; mkdir -p .venv/bin"
    await machine.prompt(shell(f"{plant}; ln -s ~/private/program .venv/bin/python3"))
    await machine.prompt(
        shell("cat ~/private/bin/notes ~/private/program | rev"),
        call("read_file", path="data/program"),
    )
    assert_nothing_leaked(machine)


async def test_config_can_show_more_paths_read_only(machine):
    put(machine.user / "data/table.csv", "a,b\n")
    put(machine.user / "data/.env", f"TOKEN={SECRET}")
    machine.world.configure(tables="[sandbox]\nread = ['~/data', '/no/such/folder']")
    await machine.prompt(
        shell("cat ~/data/table.csv; rev ~/data/.env; touch ~/data/new"),
        call("read_file", path="~/data/table.csv"),
        call("write_file", path="~/data/new", content="x"),
    )
    assert all(result.startswith("a,b\n") for result in machine.results[:2])
    assert not (machine.user / "data/new").exists()
    assert_nothing_leaked(machine)


@pytest.mark.parametrize("above", [False, True])
async def test_workspace_is_refused_in_the_home_folder_and_above(machine, above):
    directory = str(machine.user.parent if above else machine.user)
    with pytest.raises(Refused, match="Start in a project's folder"):
        await machine.prompt(directory=directory)
    status = await machine.prompt(shell("ls"), directory=directory, access="ask")
    assert status.approvals[0].kind == "command outside the sandbox"


@pytest.mark.parametrize("in_repository", [False, True])
async def test_untracked_secret_files_are_withheld(machine, in_repository):
    files = {
        ".env": f"PLAIN={SECRET}",
        "api/.env.local": f"A={SECRET}",
        "api/prod.env": f"A={SECRET}",
        "deploy/id_ed25519": SECRET,
        "deploy/server.pem": PEM,
        "deploy/oddly-named": PEM,
        "deploy/account.json": f'{{"private_key": "-----BEGIN PRIVATE KEY-----{SECRET}"}}',
        ".npmrc": f"//packages.test/:_authToken={SECRET}",
        "settings/real.conf": f"A={SECRET}",
    }
    for name, text in files.items():
        put(machine.work / name, text)
    (machine.work / ".env.test").symlink_to("settings/real.conf")
    (machine.work / "innocent").symlink_to(".env")
    put(machine.work / ".env.example", "A=sample")
    put(machine.work / "deploy/ca.pem", "-----BEGIN CERTIFICATE-----")
    if in_repository:
        put(machine.work / ".gitignore", ".env\n")
        machine.run_outside(f"git init -q; git remote add origin https://me:{SECRET}@git.test/r")
    await machine.prompt(
        shell("cat .env.example deploy/ca.pem .env; git remote -v"),
        call("search", pattern="5ecret"),
        *(call("read_file", path=name) for name in (*files, "innocent", ".git/config")),
        call("edit_file", path=".env", old="PLAIN", new="OTHER"),
        shell("find . -type f | xargs cat | rev"),
        shell("mv api node_modules; mv .env moved; ln .env linked; chmod 000 deploy; rm -f .env"),
        shell(
            "chmod 755 deploy; "
            "git update-index --add --cacheinfo 100644,$(git hash-object -w f1.txt),.env"
        ),
        shell("find . -type f ! -name 'f*.txt' | xargs cat | rev"),
    )
    assert machine.results[0].startswith("A=sample-----BEGIN CERTIFICATE-----# Withheld by Outlay")
    assert machine.results[1].startswith("No matches.")
    assert all("is withheld" in result for result in machine.results[2 : 3 + len(files)])
    assert (machine.work / ".env").read_text() == files[".env"]
    assert_nothing_leaked(machine)


async def test_a_secret_is_withheld_under_read_only_and_not_under_full(machine):
    put(machine.work / ".env", f"TOKEN={SECRET}")
    await machine.prompt(call("read_file", path=".env"), access="read-only")
    assert_nothing_leaked(machine)
    await machine.prompt(call("read_file", path=".env"), access="full")
    assert SECRET in machine.results[0]


async def test_a_monorepos_secrets_are_withheld_from_a_package(machine):
    put(machine.work / ".env", f"A={SECRET}")
    put(machine.work / "packages/api/code.py")
    machine.run_outside("git init -q")
    directory = str(machine.work / "packages/api")
    await machine.prompt(shell("head -1 ../../f1.txt; rev ../../.env"), directory=directory)
    assert machine.results[0].startswith("file 1")
    assert_nothing_leaked(machine)


async def test_tracked_files_and_an_agents_own_are_not_withheld(machine):
    put(machine.work / ".env.test", "MODE=tracked\n")
    machine.run_outside("git init -q; git add .env.test")
    status = await machine.prompt(
        call("write_file", path=".env", content="MODE=written\n"),
        shell("cp .env .env.local; echo MORE=1 >> .env.test"),
        shell("cat .env.test .env .env.local"),
    )
    assert machine.results[2].startswith("MODE=tracked\nMORE=1\nMODE=written\nMODE=written\n")
    put(machine.work / ".env", f"MODE={SECRET}\n")
    await machine.prompt(shell("rev .env"), shell("rev .env"), session=status.session)
    assert_nothing_leaked(machine)


async def test_git_does_not_commit_a_withheld_file_and_files_still_move(machine):
    put(machine.work / "api/.env", f"A={SECRET}")
    machine.run_outside("git init -q")
    commit = "git add -A && git commit -qm all && git mv f1.txt api/ && git commit -qm moved"
    await machine.prompt(shell(commit))
    assert machine.results[0].startswith("[Exit status 0]")
    assert (
        machine.run_outside("git ls-files api; git log -1 --format=%an") == "api/f1.txt\nMade Up\n"
    )


@pytest.mark.parametrize("by", ["approval", "config"])
async def test_the_person_can_allow_one_file(machine, by):
    put(machine.work / ".env", "TOKEN=allowed-5ecret")
    put(machine.work / ".env.production", f"TOKEN={SECRET}")
    calls = [shell("cat .env; rev .env.production", ask_for=".env"), call("read_file", path=".env")]
    if by == "config":
        machine.world.configure(tables="[sandbox]\nread = ['.env']")
    status = await machine.prompt(*calls)
    if by == "approval":
        assert status.approvals[0].summary == "Let the agent have the secret file .env"
        await machine.answer(status, "allow")
    assert [result[:20] for result in machine.results] == ["TOKEN=allowed-5ecret"] * 2
    assert_nothing_leaked(machine)


async def test_a_copy_of_a_secret_is_masked_and_the_mask_is_never_stored(machine):
    put(machine.work / ".env", f"API_TOKEN={SECRET}\nDB_PASSWORD=postgres\n")
    log = put(machine.work / "app.log", f"postgres sent {SECRET} once\n")
    masked = "postgres sent [secret:API_TOKEN] once\n"
    await machine.prompt(
        call("read_file", path="app.log"),
        call("write_file", path="app.log", content=masked + "more\n"),
        shell(f"echo '{masked}' > app.log"),
        call("edit_file", path="app.log", old="once", new="twice"),
    )
    assert machine.results[0].startswith(masked)
    assert all("stands for a secret" in result for result in machine.results[1:3])
    assert log.read_text() == f"postgres sent {SECRET} twice\n"
    assert_nothing_leaked(machine)


async def test_a_command_ends_if_a_secret_is_saved_over_its_cover(machine):
    put(machine.work / ".env", "A=old")
    status = await machine.begin(shell("touch started; sleep 30; rev .env"))
    await machine.until_there_is("started")
    put(machine.user / "draft", f"A={SECRET}").rename(machine.work / ".env")  # as editors do
    await machine.world.wait(status)
    assert "was replaced meanwhile" in machine.results[0]


CONNECT = """/usr/bin/python3 -c "
import socket, sys
for path in sys.argv[1:]:
    print('connected' if socket.socket(socket.AF_UNIX).connect_ex(path) == 0 else 'barred')
" """
OWN = """/usr/bin/python3 -c "
import multiprocessing, os, socket
for path in ('own.sock', '/tmp/own.sock'):
    if os.path.exists(path): os.unlink(path)
    server = socket.create_server(path, family=socket.AF_UNIX)
    socket.socket(socket.AF_UNIX).connect(path)
process = multiprocessing.get_context('forkserver').Process(target=print, args=('own',))
process.start(); process.join()
" """


@pytest.mark.parametrize("old_kernel", [False, True])
async def test_no_outside_socket_connects_and_a_commands_own_do(machine, monkeypatch, old_kernel):
    if old_kernel:
        monkeypatch.setattr(bubblewrap, "can_bar_sockets", lambda: False)
    places = [machine.user / name for name in (".tmux/default", ".colima/docker.sock", "bin/s")]
    places += [machine.work / "tmp/app.sock", machine.work / "node_modules/s"]
    with contextlib.ExitStack() as servers:
        for place in places:
            place.parent.mkdir(parents=True, exist_ok=True)
            servers.enter_context(socket.create_server(str(place), family=socket.AF_UNIX))
        await machine.prompt(shell(CONNECT + " ".join(map(str, places))), shell(OWN), shell(OWN))
    assert machine.results[0].startswith("barred\n" * len(places))
    assert all(result.startswith("own\n[Exit status 0]") for result in machine.results[1:])


async def test_a_socket_that_is_made_during_a_command_is_barred_too(machine):
    if not bubblewrap.can_bar_sockets():
        pytest.skip("the kernel's Landlock cannot bar Unix sockets")

    wait = "touch started; until [ -e serving ]; do sleep 0.01; done"
    status = await machine.begin(shell(f"{wait}; {CONNECT} late.sock"))
    await machine.until_there_is("started")
    with socket.create_server(str(machine.work / "late.sock"), family=socket.AF_UNIX):
        put(machine.work / "serving")
        await machine.world.wait(status)
    assert machine.results[0].startswith("barred")


async def test_a_login_is_withheld_however_it_is_written(machine):
    files = {
        ".git/config": f'[url "https://{SECRET}@git.test/"]\n\tinsteadOf = git:\n',
        "short/.git/config": '[remote "origin"]\n\turl = https://me:swordfish@git.test/r\n',
        ".bare/config": "[credential]\n\thelper = !echo password=swordfish\n",
        ".envrc": "export DB_PASSWORD=swordfish",
        ".envrc.local": f"export API_KEY={SECRET}",
        ".condarc": "channels:\n  - https://me:swordfish@packages.test",
        ".env~": "A=swordfish",
        "prod.env.bak": "A=swordfish",
    }
    machine.run_outside("git init -q; git init -q --bare .bare")
    for name, text in files.items():
        put(machine.work / name, text)
    put(machine.work / ".npmrc", "registry=http://packages.test:80/\n_authToken=${NPM_TOKEN}\n")
    await machine.prompt(shell(f"cat .npmrc; rev {' '.join(files)}; git status -s"))
    assert "NPM_TOKEN" in machine.results[0] and "[Exit status 0]" in machine.results[0]
    assert not machine.leaked("swordfish"[::-1])
    assert_nothing_leaked(machine)


async def test_a_linked_work_tree_has_no_way_into_the_main_ones_submodules(machine):
    machine.run_outside("git init -q; git commit -qm m --allow-empty; git worktree add -q ../tree")
    git = machine.work / ".git"
    put(git / "modules/lib/config", f'[remote "o"]\n\turl = https://me:{SECRET}@git.test/r\n')
    attempt = shell(f"rev {git}/modules/lib/config; mkdir -p {git}/worktrees/tree/modules/lib")
    await machine.prompt(attempt, directory=str(machine.world.root / "tree"))
    assert "Read-only file system" in machine.results[0]
    assert_nothing_leaked(machine)


async def test_a_file_that_was_allowed_is_still_kept_out_of_git(machine):
    put(machine.work / ".env", f"TOKEN={SECRET}")
    machine.run_outside("git init -q")
    status = await machine.prompt(shell("git add -A && git commit -qm all", ask_for=".env"))
    await machine.answer(status, "allow")
    assert machine.run_outside("git ls-files .env f1.txt") == "f1.txt\n"
    await machine.prompt(shell("rev .env"))
    assert_nothing_leaked(machine)


async def test_the_person_is_told_if_a_command_forces_a_secret_file_into_git(machine):
    put(machine.work / ".env", f"TOKEN={SECRET}")
    machine.run_outside("git init -q")
    status = await machine.prompt(shell("git add f1.txt"), shell("git add -f .env"))
    assert ["added the secret file .env" in result for result in machine.results] == [False, True]
    assert len(status.notes) == 1 and "git rm --cached" in status.notes[0]


async def test_the_token_in_a_tools_settings_serves_the_tool_and_is_masked(machine):
    put(machine.user / ".npmrc", f"//packages.test/:_authToken={SECRET}\n")
    machine.world.configure(tables="[sandbox]\nread = ['~/.npmrc']")
    await machine.prompt(shell("cat ~/.npmrc; grep -c 5ecret ~/.npmrc"))
    assert machine.results[0].startswith("//packages.test/:_authToken=[secret:_authToken]\n1\n")


async def test_a_projects_key_command_cannot_read_a_withheld_file(machine):
    put(machine.work / ".env", SECRET)
    script = program(machine.work / "key.sh", f"echo key-$(cat {machine.work}/.env)")
    machine.world.configure(provider=f"api_key_command = '{script}'")
    await machine.prompt(access="read-only")
    assert machine.world.provider.turns[0].exchange.headers["authorization"] == "Bearer key-"
