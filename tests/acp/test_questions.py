"""Pauses, which only typed commands answer, and approvals, which are permission requests."""

import re

import pytest

from outlay.acp import content
from outlay.display.cards import PAUSE_TITLE
from outlay_protocol import commands
from outlayd.tools.base import cut_output
from outlayd.tools.diffs import unified
from tests.acp.editor import Failed
from tests.support.provider import call, delegate, fan_out, say, use

ANSWER = "the answer, from 2 results"


@pytest.fixture
async def paused(world, connect):
    world.provider.script = fan_out(2, 8)
    await (editor := connect(tokens="25k")).new()
    card = await editor.prompt("go")
    assert card.startswith(f"```\n{PAUSE_TITLE}") and "/more [AMOUNT]" in card
    return editor


async def limit(world, editor):
    return (await world.status(editor)).budget.session.limits.tokens


async def test_more_lasts_until_the_next_pause_and_then_until_the_end(world, paused):
    assert PAUSE_TITLE in await paused.prompt("/more 10k")
    assert (await paused.prompt(" /more 1m ")).endswith(ANSWER)
    assert paused.asked() == []
    await world.audit(paused)
    with pytest.raises(Failed, match="already answered"):
        await paused.prompt("/more")


@pytest.mark.parametrize(("typed", "state"), [("/finish", "done"), ("/stop", "stopped")])
async def test_the_other_answers_raise_nothing(world, paused, typed, state):
    await paused.prompt(typed)
    assert ((await world.status(paused)).state, await limit(world, paused)) == (state, 25_000)
    assert all(one["status"] != "in_progress" for one in paused.tool_calls)


async def test_nothing_else_answers_a_pause(world, paused):
    before = await world.status(paused)
    assert "not sent" in await paused.prompt("yes, continue with /more")
    assert "By cause" in await paused.prompt("/receipt")
    assert re.search(r"session tokens +\S+ +25k", await paused.prompt("/budget"))
    for typed, why in (("/more 2usd", "wrong unit"), ("/finish it", "takes nothing")):
        with pytest.raises(Failed, match=why):
            await paused.prompt(typed)
    await paused.send(paused.cancelling())
    after = await world.status(paused)
    assert (after.pause.id, await limit(world, paused)) == (before.pause.id, 25_000)


async def test_a_budget_that_frees_a_paused_tree_is_followed_to_the_end(world, paused):
    assert (await paused.prompt("/budget 1m")).endswith(ANSWER)
    assert re.search(r"helpers tokens +\S+ +600k", await paused.prompt("/budget helpers 600k"))
    with pytest.raises(Failed, match="20usd") as failed:
        await paused.prompt("/budget 20")
    assert failed.value.code == -32602


async def test_two_editors_see_one_card_and_loading_sets_no_limit(world, paused, connect):
    await (other := connect(tokens="9m")).load(paused.session)
    assert (other.said.count(PAUSE_TITLE), await limit(world, other)) == (1, 25_000)
    await other.prompt("/more 1m")
    await paused.until(lambda: paused.said.endswith(ANSWER))
    assert "closed: continue +1m tokens" in paused.said


async def test_with_no_pause_there_is_nothing_to_answer(editor):
    for typed in ("/more", "/finish", "/stop"):
        with pytest.raises(Failed, match=r"no pause|nothing to stop"):
            await editor.prompt(typed)


@pytest.fixture
async def asking(world, editor):
    """A helper wants to write. Gives the turn and the request."""

    def script(turn):
        if turn.step:
            return say("over")
        if turn.task == "go":
            return delegate("write", tools=["write_file"])
        return use(call("write_file", path="new.txt", content="hello\n"))

    world.provider.script = script
    turn = await editor.begin("go")
    return turn, (await editor.until(editor.asked))[0]


def selected(option):
    return {"result": {"outcome": {"outcome": "selected", "optionId": option}}}


@pytest.mark.parametrize(
    ("answer", "written"),
    [
        (selected("allow"), True),
        (selected("deny"), False),
        (selected("whatever"), False),
        ({"error": {"code": -32601, "message": "no such method"}}, False),
    ],
)
async def test_only_a_granted_permission_writes(world, editor, asking, answer, written):
    turn, request = asking
    path, about = world.work / "new.txt", request["params"]["toolCall"]
    diff = [{"type": "diff", "path": str(path), "oldText": None, "newText": "hello\n"}]
    assert about["content"] == diff
    await editor.send({"id": request["id"], **answer})
    assert await editor.answer_to(turn) == {"stopReason": "end_turn"}
    write = editor.tool_calls[-1]
    assert write["toolCallId"] == about["toolCallId"]
    assert (path.exists(), write["status"] == "completed", write["content"] == diff) == (
        (written,) * 3
    )


async def test_a_request_is_withdrawn_when_another_client_answers(world, editor, asking):
    turn, request = asking
    (approval,) = (await world.status(editor)).approvals
    await world.call(commands.AnswerApproval(approval=approval.id, choice="deny"))
    await editor.answer_to(turn)
    (withdrawal,) = await editor.until(lambda: editor.asked("$/cancel_request"))
    assert withdrawal["params"] == {"requestId": request["id"]}
    await editor.send({"id": request["id"], **selected("allow")})
    await editor.prompt("/budget")
    assert not (world.work / "new.txt").exists()


async def test_a_cancelled_request_stops_the_turn(world, editor, asking):
    turn, request = asking
    await editor.send({"id": request["id"], "result": {"outcome": {"outcome": "cancelled"}}})
    assert await editor.answer_to(turn) == {"stopReason": "cancelled"}
    assert (await world.status(editor)).state == "stopped"


def test_each_hunk_is_a_diff_and_a_cut_one_is_text():
    before = "".join(f"line {number}\n" for number in range(20)) + "-- end"
    change = unified("a.txt", before, before.replace("line 5", "@@ five").replace("end", "END"))
    shown = content.of_diff(change, "/src")
    assert [(one["oldText"], one["newText"]) for one in shown["content"]] == [
        ("line 3\nline 4\nline 5\nline 6\nline 7\n", "line 3\nline 4\n@@ five\nline 6\nline 7\n"),
        ("line 18\nline 19\n-- end", "line 18\nline 19\n-- END"),
    ]
    assert shown["locations"] == [{"path": "/src/a.txt", "line": 4}]
    (cut,) = content.of_diff(cut_output(change, 70), "/src")["content"]
    assert cut["content"]["text"].startswith("```diff\n")
