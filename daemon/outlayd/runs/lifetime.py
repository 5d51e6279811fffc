"""A tree's task, from its place in the queue to its last event."""

from collections.abc import Mapping
from contextlib import AsyncExitStack

import structlog
import trio

from outlay_protocol import events
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.providers.messages import ToolResult
from outlayd.providers.models import recover
from outlayd.runs import inbox, scripting, wording
from outlayd.runs.conversation import Conversation
from outlayd.runs.entries import Finished, Prompt
from outlayd.runs.loop import drive
from outlayd.runs.toolbox import Toolbox, workspace_of
from outlayd.runs.tree import Tree
from outlayd.tools.instructions import project_instructions

_FINDING = (None, "start", "script")


async def live(tree: Tree) -> None:
    root, session = tree.root, tree.session
    try:
        with root.scope:
            with root.waiting("queue"):
                while session.trees[0] is not tree and not root.ended:
                    await session.waiters.park()
            if not root.ended:
                await _work(tree)
    except Exception as error:  # noqa: BLE001 - the top of a task
        structlog.get_logger().exception("tree failed", run=root.name)
        tree.fail("internal", f"internal error ({error!r}); see {tree.host.home.log}")
    await _close(tree)


async def offer_keys(tree: Tree, environment: Mapping[str, str]) -> None:
    """Take from this environment each key that the tree lacks, if it is the same key."""
    for name, model in list(tree.record.models.items()):
        if name not in tree.credentials and (found := await recover(model, environment)):
            tree.credentials[name] = found
            tree.session.wake()


async def _work(tree: Tree) -> None:
    async with AsyncExitStack() as stack:
        await _equip(tree, stack)
        _open_conversation(tree)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_look_after, tree)
            await drive(tree.root)
            nursery.cancel_scope.cancel()


async def _equip(tree: Tree, stack: AsyncExitStack) -> None:
    try:
        settings = config.load(tree.host.home.config)
    except Refusal as refusal:
        # Only after a restart, or in the queue. Work in hand outlives a typo.
        tree.note(f"Going on without MCP servers: {refusal.message}")
        settings = config.Config()
    await offer_keys(tree, tree.host.environment)
    workspace, extra = workspace_of(tree, settings), {}
    if settings.mcp:
        from outlayd.tools.mcp import open_servers

        try:
            servers = await stack.enter_async_context(open_servers(settings.mcp, workspace))
            extra, problems = dict(servers.tools), servers.problems
        except Refusal as refusal:
            problems = [refusal.message]
        for problem in problems:
            tree.note(problem)
    tree.toolbox = Toolbox(tree, workspace, await project_instructions(workspace), extra)


def _open_conversation(tree: Tree) -> None:
    root, prompt = tree.root, tree.record.prompt
    talk = root.conversation = Conversation(
        tree.host, -tree.record.session, tree.host.ledger.quoter(root.model)
    )
    talk.load(None if prompt is None else tree.toolbox.opening())
    if prompt is None:
        return
    # An earlier prompt may have been stopped in the middle of a step.
    for index, call in enumerate(talk.unanswered.tool_calls if talk.unanswered else ()):
        if talk.unanswered and index not in talk.finished:
            began = talk.intent[:1] == (index,) or index in talk.journals
            text = wording.OUTCOME_UNKNOWN if began else wording.NOT_RUN
            talk.add(Finished(index, ToolResult(call.id, text, is_error=True)))
    talk.add(Prompt(prompt or root.record.title))
    if tree.record.script:
        talk.add(scripting.as_reply(tree.record.script, prompt))
        tree.record.script = ""
    tree.record.prompt = None
    tree.save()
    tree.emit(events.TreeStarted(root.name, talk.task))


async def _look_after(tree: Tree) -> None:
    """Once each run is back where it was, a stored pause has its steps again or is withdrawn."""
    while tree.record.pause and any(run.waiting_for in _FINDING for run in tree.live.values()):
        await trio.sleep(0.001)
    tree.resumed.set()
    tree.pauses.unparked()
    await tree.questions.expire()


async def _close(tree: Tree) -> None:
    host, root, session, record = tree.host, tree.root, tree.session, tree.record
    if record.prompt is None:
        await host.store.commit()
        entries = host.store.count_entries(-record.session)
        session.record.prompt_ends.append((entries, session.feed.seq + 1))  # with TreeEnded
    ending, answer = root.record.ending, root.record.answer
    assert ending is not None
    error = root.record.reason if ending == "failed" else None
    answer = answer if ending == "done" else None
    tree.emit(events.TreeEnded(root.name, ending, answer, record.scaled_down, error))
    inbox.notice_ending(tree)
    host.ledger.save(tree.budget.account)
    host.store.set_live(record.id, False)
    session.save()
    await host.store.commit()
    host.ledger.unwatch(tree.budget)
    session.trees.remove(tree)
    root.conversation = None
    tree.resumed.set()
    session.wake()
    structlog.get_logger().info("tree ended", session=session.name, run=root.name, state=ending)
