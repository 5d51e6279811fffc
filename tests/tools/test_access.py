import pytest

from outlayd.agent.tools.table import BUILT_IN
from outlayd.tools.access import offered
from outlayd.tools.base import ToolError
from outlayd.workspace.person import Question

OUTSIDE = "command outside the sandbox"


def test_read_only_offers_only_the_reading_tools():
    names = [name for name, tool in BUILT_IN.items() if offered(tool, "read-only")]
    assert names == ["read_file", "list_files", "search", "budget", "delegate", "run_script"]
    assert all(offered(tool, "ask") for tool in BUILT_IN.values())


@pytest.mark.parametrize(
    ("access", "kinds"),
    [
        ("ask", [None, "write", "command", OUTSIDE]),
        ("workspace", [None, None, None, OUTSIDE]),
        ("full", [None, None, None, None]),
    ],
)
async def test_what_each_mode_asks(agent, needs_sandbox, access, kinds):
    agent = agent.but(access=access)
    questions = [
        await agent.question("read_file", path="f"),
        await agent.question("write_file", path="f", content="x"),
        await agent.question("shell", command="ls"),
        await agent.question("shell", command="ls", unsandboxed=True),
    ]
    assert [question and question.kind for question in questions] == kinds


async def test_without_a_sandbox_ask_says_so_and_workspace_runs_nothing(agent):
    agent = agent.but(sandboxed=False)
    asking = agent.but(access="ask")
    assert (await asking.question("shell", command="true")).kind == OUTSIDE
    assert await asking.text("shell", command="true") == "[Exit status 0]"
    assert "no sandbox" in await agent.refusal("shell", command="true")


async def test_a_question_shows_the_diff_and_changes_nothing(agent, put):
    path = put("f", "a\n")
    question = await agent.but(access="ask").question("edit_file", path="f", old="a", new="b")
    assert question == Question("write", "Change f", "--- f\n+++ f\n@@ -1 +1 @@\n-a\n+b\n")
    assert path.read_text() == "a\n"


async def test_nobody_is_asked_in_vain(agent, put):
    put("f", "a\n")
    with pytest.raises(ToolError, match="not in f"):
        await agent.but(access="ask").question("edit_file", path="f", old="z", new="b")
    with pytest.raises(ToolError, match="only read"):
        await agent.but(access="read-only").question("shell", command="ls")


async def test_a_command_cannot_hide_part_of_itself(agent):
    command = "echo one\r\x1b[2Kecho two\n" + "x" * 500
    question = await agent.question("shell", command=command, unsandboxed=True)
    assert question.detail == "echo one\\r\\x1b[2Kecho two\n" + "x" * 500
    assert question.summary.isprintable() and len(question.summary) == 100
