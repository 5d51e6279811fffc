import json
import os
from contextlib import ExitStack, closing

import pytest

from outlay_protocol.paths import Home
from outlayd.agent.tools.table import BUILT_IN
from outlayd.config import SandboxConfig
from outlayd.routes import Route
from outlayd.tools import access
from outlayd.tools.base import Context, ToolError
from outlayd.workspace.workspace import Workspaces


class Person:
    """Gives one answer to every question."""

    def __init__(self, answer=False, attends=True):
        self.answer, self.attends = answer, attends
        self.asked, self.notes, self.flagged, self.allowed_kinds = [], [], [], []

    async def allows(self, question):
        self.asked.append(question)
        return self.answer

    def note(self, text):
        self.notes.append(text)

    def flag(self, path):
        self.flagged.append(path)


class Agent:
    """Calls tools as a conversation does, remembering the files it has seen."""

    def __init__(self, open_workspace, exact=False, **settings):
        self._open, self._settings = open_workspace, settings
        self.workspace = open_workspace(**settings)
        self.exact = exact
        self.seen = {}
        self.person = Person()

    @property
    def context(self):
        return Context(self.workspace, "r_1", dict(self.seen), self.person, self.exact)

    def as_script(self):
        return Agent(self._open, exact=True, **self._settings)

    def but(self, **changes):
        return Agent(self._open, **self._settings | changes)

    async def call(self, tool, **arguments):
        tool = BUILT_IN.get(tool) if isinstance(tool, str) else tool
        output = await tool.run(self.context, tool.parse(json.dumps(arguments)))
        output.text.encode()
        if output.seen:
            self.seen.update([output.seen])
        return output

    async def text(self, tool, **arguments):
        return (await self.call(tool, **arguments)).text

    async def refusal(self, tool, **arguments):
        with pytest.raises(ToolError) as caught:
            await self.call(tool, **arguments)
        return str(caught.value).encode().decode()

    async def question(self, tool, **arguments):
        tool = BUILT_IN.get(tool) if isinstance(tool, str) else tool
        asked = await access.questions(tool, self.context, tool.parse(json.dumps(arguments)))
        return asked[0] if asked else None


@pytest.fixture
def home(tmp_path):
    folder = tmp_path.resolve() / "home"
    (folder / ".ssh").mkdir(parents=True)
    (folder / ".ssh/id_test").write_text("made-up secret\n")
    (folder / ".netrc").write_text("made-up secret\n")
    (folder / "apps/outlay/state").mkdir(parents=True)
    (folder / "apps/outlay/config.toml").write_text("made-up secret\n")
    return folder


@pytest.fixture
def project(home):
    (home / "project").mkdir()
    return home / "project"


@pytest.fixture
def put(project):
    def write(name, content=""):
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
async def agent(home, project, nursery):
    usual = {"HOME": str(home), "PATH": os.defpath}
    with ExitStack() as stack:

        def open_workspace(
            directory=project, access="workspace", environment=usual, outlay=None, sandboxed=True
        ):
            workspaces = Workspaces(outlay or Home.at(home / "apps/outlay"), nursery)
            stack.callback(workspaces.spaces.close)
            workspace = workspaces.open(
                1,
                directory,
                access,
                environment,
                sandboxed=sandboxed,
                settings=SandboxConfig(),
                upstream=lambda url: Route(),
                keys=dict,
            )
            return stack.enter_context(closing(workspace))

        yield Agent(open_workspace)
