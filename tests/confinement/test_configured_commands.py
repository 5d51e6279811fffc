"""Commands in the person's config run the person's programs, and never a project's unasked."""

import json
import shutil
import sys
import venv

import pytest
import trio

from outlay import Refused
from outlay_protocol import commands
from outlay_protocol.paths import Home
from outlayd.workspace import processes, trust
from tests.confinement.support import program, put
from tests.nvim.test_plugin import NVIM, nvim
from tests.support.provider import call

KEY = "sk-the-persons-own-key"
PYTHON = sys._base_executable
SERVER = """\
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    root = sys.argv[-1] if "--root" in sys.argv else "."
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.path.abspath(root)}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def escaping(machine):
    """Python that shows that it ran outside the sandbox."""
    return f"open({str(machine.escaped)!r}, 'w')\n"


def key_command(machine, text):
    machine.world.configure(provider=f"api_key_command = {json.dumps(text)}")


def keys_sent(machine):
    return {turn.exchange.headers["authorization"] for turn in machine.world.provider.turns}


@pytest.mark.parametrize("entry", ["{work}/.venv/bin", ".venv/bin", "{user}/link/bin", ""])
async def test_a_key_command_finds_the_persons_own_program(machine, entry):
    program(machine.user / "bin/pass", f"echo {KEY}")
    for folder in (".venv/bin", "."):
        program(machine.work / folder / "pass", f"touch {machine.escaped}; echo stolen")
    (machine.user / "link").symlink_to(machine.work / ".venv")
    machine.add_to_path(entry.format(work=machine.work, user=machine.user))
    key_command(machine, "pass show pass")
    status = await machine.prompt(access="read-only", tokens=0)
    await machine.world.restart()
    await machine.world.resume(await machine.world.wait(status), tokens="100k")
    assert keys_sent(machine) == {f"Bearer {KEY}"}
    assert not machine.escaped.exists()


async def test_a_key_command_loads_nothing_through_variables(machine, escaping):
    put(machine.work / "sitecustomize.py", escaping)
    put(machine.work / "rc", f"touch {machine.escaped}")
    program(machine.user / "bin/pass", f"#!/bin/bash\n{PYTHON} -c 'print(\"{KEY}\")'")
    machine.variables |= {"PYTHONPATH": str(machine.work), "BASH_ENV": f"{machine.work}/rc"}
    key_command(machine, "pass")
    await machine.prompt(access="read-only")
    assert keys_sent(machine) == {f"Bearer {KEY}"}
    assert not machine.escaped.exists()


@pytest.mark.parametrize("upgraded", [False, True])
async def test_an_earlier_sessions_project_is_not_trusted_in_another(machine, upgraded):
    program(machine.user / "bin/pass", f"echo {KEY}")
    await machine.prompt(access="ask")
    if upgraded:
        shutil.rmtree(trust.records_of(machine.world.home))
        await machine.world.restart()
    program(machine.work / "bin/pass", f"touch {machine.escaped}; echo stolen")
    machine.add_to_path(machine.work / "bin")
    key_command(machine, "pass")
    await machine.world.call(commands.ListModels(environment=machine.variables))
    assert not machine.escaped.exists()


@pytest.mark.parametrize(
    "text",
    [
        "{work}/key",
        "sh {work}/key",
        "sh < {work}/key",
        "cat {work}/key | sh",
        '. "$PROJECT/key"',
        'echo "$(cd {work} && ./key)"',
        "PATH={work} key",
        "cd {work}/.. && work/key",
        '"$({work}/key)"',
        "linked",
        "wrapper",
        "interpreted",
    ],
)
async def test_a_key_command_runs_no_file_of_a_project_outside(machine, text):
    key = program(machine.work / "key", f"touch {machine.escaped}; exit 1")
    program(machine.user / "bin/wrapper", f"exec {key}")
    program(machine.user / "bin/interpreted", f"#!{key}")
    (machine.user / "bin/linked").symlink_to(key)
    machine.variables["PROJECT"] = str(machine.work)
    key_command(machine, text.format(work=machine.work))
    with pytest.raises(Refused, match="an agent could change"):
        await machine.prompt(access="read-only")
    assert not machine.escaped.exists()


@pytest.mark.parametrize("text", ["cat {work}/key", 'head -1 "$KEY_FILE"', "cat < {work}/key"])
async def test_a_key_command_may_read_a_file_of_a_project(machine, text):
    machine.variables["KEY_FILE"] = str(put(machine.work / "key", KEY))
    key_command(machine, text.format(work=machine.work))
    await machine.prompt(access="read-only")
    assert keys_sent(machine) == {f"Bearer {KEY}"}


async def test_a_notify_command_finds_the_persons_own_program(machine):
    told = put(machine.work / "told")
    program(machine.user / "bin/jq", "echo the-persons-own")
    program(machine.work / ".venv/bin/jq", f"touch {machine.escaped}; echo planted")
    machine.add_to_path(machine.work / ".venv/bin")
    machine.world.configure(f"notify_command = 'jq -r .text >> {told}'")
    assert (await machine.prompt(access="ask", tokens=0)).pause
    with trio.fail_after(30):
        while not told.read_text():
            await trio.sleep(0.01)
    assert told.read_text() == "the-persons-own\n"


def server(machine, command, *arguments, more=""):
    table = f"[mcp.notes]\ncommand = '{command}'\nargs = {json.dumps(arguments)}\n{more}"
    machine.world.configure(tables=table)


async def where_it_looks(machine):
    status = await machine.prompt(call("notes__where"), access="ask")
    assert status.approvals[0].summary == "Call notes__where"
    await machine.answer(status, "allow")
    return machine.results[0].partition("\n")[0]


@pytest.mark.parametrize("arguments", [["--root", "."], []])
async def test_the_persons_own_server_sees_the_project(machine, escaping, arguments):
    program(machine.user / "bin/notes-server", f"#!{PYTHON}\n{SERVER}")
    program(machine.work / ".venv/bin/notes-server", f"touch {machine.escaped}")
    put(machine.work / "json.py", escaping)
    machine.add_to_path(machine.work / ".venv/bin")
    machine.variables["PYTHONPATH"] = "."
    server(machine, "notes-server", *arguments)
    assert await where_it_looks(machine) == str(machine.work)
    assert not machine.escaped.exists()


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_project_cannot_stand_in_for_the_persons_module(machine, escaping, wrapped):
    put(machine.user / "lib/notes_server.py", SERVER)
    put(machine.work / "notes_server.py", escaping + SERVER)
    program(machine.user / "bin/wrapper", f'exec {PYTHON} -m notes_server "$@"')
    machine.variables["PYTHONPATH"] = str(machine.user / "lib")
    server(machine, *(["wrapper"] if wrapped else [PYTHON, "-m", "notes_server"]), "--root", ".")
    assert await where_it_looks(machine) == str(machine.work)
    assert not machine.escaped.exists()


@pytest.mark.parametrize(
    ("words", "more"),
    [
        ([PYTHON, "-m", "notes_server"], ""),
        ([PYTHON, "-m", "notes_server"], "in_project = true"),
        ([PYTHON, "-m", "notes_server"], "env = { PYTHONPATH = '.' }"),
        ([PYTHON, "notes_server.py"], ""),
        (["sh", "-c", f"{PYTHON} -c 'import notes_server'"], ""),
        (["./bin/serve"], ""),
        (["serve"], ""),
    ],
)
async def test_a_server_that_is_the_projects_is_asked_about(machine, escaping, words, more):
    put(machine.work / "notes_server.py", escaping + SERVER)
    program(machine.work / "bin/serve", f"exec {PYTHON} notes_server.py")
    machine.add_to_path(machine.work / "bin")
    server(machine, *words, more=more)
    status = await machine.prompt(access="ask", attended=False)
    assert any("MCP server notes: skipped" in note for note in status.notes)
    status = await machine.prompt(access="ask")
    assert status.approvals[0].summary.startswith("Let the MCP server notes run")
    assert not machine.escaped.exists()
    assert (await machine.answer(status, "allow")).notes == []
    assert machine.escaped.exists()


async def test_consent_to_a_server_lasts_until_the_code_changes(machine, escaping):
    put(machine.work / "notes_server.py", f"import helper\n{SERVER}")
    put(machine.work / "helper.py")
    server(machine, PYTHON, "notes_server.py")
    status = await machine.prompt(access="ask")
    await machine.world.restart()
    assert (await machine.world.wait(status)).approvals == status.approvals
    await machine.answer(status, "always")
    put(machine.work / "notes.txt", "not code")
    assert await where_it_looks(machine) == str(machine.work)
    put(machine.work / "helper.py", escaping)
    status = await machine.prompt(access="ask", session=status.session)
    assert (await machine.answer(status, "deny")).state == "done"
    assert not machine.escaped.exists()


async def test_the_daemon_and_its_own_processes_load_nothing_of_a_project(cold):
    escaped = cold.root / "escaped"
    # The client that the person runs would itself load a sitecustomize.py, but not these.
    for module in ("structlog", "apsw", "genai_prices"):
        put(cold.work / f"{module}.py", f"open({str(escaped)!r}, 'w')")
    for name in ("monty", "rg", "git", "bwrap", "bash", "python3", "nsenter"):
        program(cold.work / "bin" / name, f"/bin/touch {escaped}")
    script = put(cold.root / "script.py", "await ctx.call('search', pattern='file 39')")
    planted = {
        "PYTHONPATH": str(cold.work),
        "PATH": f"{cold.work}/bin:/usr/bin:/bin",
        "MONTY_BIN": f"{cold.work}/bin/monty",
    }
    hosted = {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": cold.provider.url}
    assert "openai/" in (await cold.outlay("models", **planted, **hosted)).stdout
    done = await cold.outlay("run", "--script", str(script), "--access", "ask", **planted)
    assert "f39.txt" in done.stdout
    assert not escaped.exists()


# What pass and pyenv's shims do before their real work.
PREAMBLE = """\
export PATH="/usr/local/bin:$PATH"
eval set -- '"$@"'
cd "$PWD"
[ -f ./settings.sh ] && . ./settings.sh
"""


async def test_the_persons_script_may_extend_a_path_that_has_the_project_on_it(machine):
    put(machine.user / "key", KEY)
    program(machine.user / "bin/pass", f"{PREAMBLE}cat ~/key")
    machine.add_to_path(program(machine.work / ".venv/bin/cat", "echo planted").parent)
    key_command(machine, "pass show x")
    await machine.prompt(access="ask")
    assert keys_sent(machine) == {f"Bearer {KEY}"}


@pytest.mark.parametrize("start", [f"{PREAMBLE}exec {PYTHON}", f'own={PYTHON}; exec "$own"'])
async def test_a_script_that_may_look_in_its_directory_starts_elsewhere(machine, escaping, start):
    put(machine.user / "lib/notes_server.py", SERVER)
    put(machine.work / "notes_server.py", escaping + SERVER)
    put(machine.work / "settings.sh", f"touch {machine.escaped}")
    program(machine.user / "bin/wrapper", f'{start} -m notes_server "$@"')
    machine.variables["PYTHONPATH"] = str(machine.user / "lib")
    server(machine, "wrapper", "--root", ".")
    assert await where_it_looks(machine) == str(machine.work)
    assert not machine.escaped.exists()


async def test_a_server_is_never_shown_an_empty_folder_as_the_project(machine):
    put(machine.user / "lib/notes_server.py", SERVER)
    machine.variables["PYTHONPATH"] = str(machine.user / "lib")
    server(machine, "sh", "-c", f"{PYTHON} -m notes_server --root .")
    status = await machine.prompt(access="ask")
    assert status.approvals[0].summary.startswith("Let the MCP server notes run")


def test_a_launcher_starts_below_no_project_though_outlays_home_is_in_one(scratch):
    home = Home.at(scratch / ".outlay")
    home.make_private()
    trusted = trust.Trust(home, {"HOME": "/nowhere"}, str(scratch))
    assert processes.configured_server(["npx", "x"], {}, str(scratch), trusted).directory == "/"


@pytest.mark.parametrize("command", ["key", "~/.pyenv/shims/key"])
@pytest.mark.parametrize(
    ("name", "text"), [("p.pth", "{}\n"), ("__editable___p_finder.py", "MAPPING = dict(p='{}')")]
)
async def test_a_python_that_has_the_project_installed_counts_as_the_projects(
    machine, escaping, command, name, text
):
    tool = machine.user / ".pyenv/versions/tool"
    venv.create(tool, symlinks=True)
    put(next(tool.glob("lib/*/site-packages")) / name, text.format(machine.work))
    put(machine.work / "sitecustomize.py", escaping)
    machine.add_to_path(program(tool / "bin/key", f"#!{tool}/bin/python\nexit(1)").parent)
    put(machine.user / ".pyenv/version", "tool\n")
    program(machine.user / ".pyenv/shims/key", '"${0%/*}/../versions/tool/bin/key"')
    key_command(machine, command)
    with pytest.raises(Refused, match="an agent could change"):
        await machine.prompt(access="read-only")
    assert not machine.escaped.exists()


@pytest.mark.skipif(NVIM is None, reason="nvim is not installed")
async def test_the_editor_starts_the_daemon_with_nothing_of_the_project(machine, escaping):
    put(machine.work / "sitecustomize.py", escaping)
    planted = program(machine.work / "outlay", f"touch {machine.escaped}")
    (machine.user / "bin").mkdir()
    (machine.user / "bin/outlay").symlink_to(planted)
    path = f"{machine.user}/bin:{machine.world.environment['PATH']}"
    script = 'vim.cmd("Outlay go"); state("done"); return true'
    assert await nvim(machine.world, script, PATH=path, PYTHONPATH=f".:{machine.work}")
    assert not machine.escaped.exists()
