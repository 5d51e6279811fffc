"""A tree's task, from its place in the queue to its last event."""

from collections.abc import Mapping
from contextlib import AsyncExitStack, closing, suppress

import structlog
import trio

from outlay_protocol import events
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.providers.keys import recover
from outlayd.runs import inbox, scripting
from outlayd.runs.entries import Prompt
from outlayd.runs.loop import drive
from outlayd.runs.questions import Attendant
from outlayd.runs.run import BETWEEN_STEPS
from outlayd.runs.tool_calls import abandon_tool_calls
from outlayd.runs.toolbox import Toolbox, workspace_of
from outlayd.runs.tree import Tree
from outlayd.tools.base import Context, Tool
from outlayd.tools.instructions import project_instructions
from outlayd.workspace.configured import Configured
from outlayd.workspace.trust import Trust

CLIENT_GRACE_S = 30


async def live(tree: Tree) -> None:
    root, session = tree.root, tree.session
    try:
        with root.scope:
            await _wait_for_client(tree)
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
    tree.variables.take_back_from(environment)
    if tree.record.models.keys() <= tree.credentials.keys():
        return
    # A key command needs the session's own PATH, which the daemon's variables lack.
    variables = {**environment, **tree.record.environment}
    trust = Trust(tree.host.home, variables, tree.session.record.directory)
    async with tree.finding_keys:  # a key command may ask the person, so run it once
        for name, model in list(tree.record.models.items()):
            with suppress(Refusal):  # its proxy is missing too
                route = tree.route_to(model)
                if name not in tree.credentials and (found := await recover(model, trust, route)):
                    tree.credentials[name] = found
                    tree.session.wake()


async def _wait_for_client(tree: Tree) -> None:
    """The client that it was tied to may have died with the last daemon."""
    if tree.record.pause:
        tree.claim()
    if tree.record.tied and not tree.claimed.is_set():
        with tree.root.waiting("client"), trio.move_on_after(CLIENT_GRACE_S):
            await tree.claimed.wait()
        if not tree.claimed.is_set():
            tree.stop(tree.root, reason="its client went away")


async def _work(tree: Tree) -> None:
    if tree.session.record.last_tree != tree.record.id:
        tree.session.record.last_tree = tree.record.id
        tree.session.save()
    async with AsyncExitStack() as stack:
        await _equip(tree, stack)
        if tree.record.handoff:
            await tree.host.store.commit()  # its conversation is a copy, which is read from disk
        _open_conversation(tree)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_look_after, tree)
            await drive(tree.root)
            nursery.cancel_scope.cancel()


async def _equip(tree: Tree, stack: AsyncExitStack) -> None:
    try:
        setup = config.load(tree.host.home.config)
    except Refusal as refusal:
        # Work in hand outlives a typo.
        if tree.config is None:
            tree.note(f"Going on without MCP servers: {refusal.message}")
        setup = tree.config or config.Config()
    await offer_keys(tree, tree.host.environment)
    workspace = stack.enter_context(closing(workspace_of(tree, setup)))
    extra: dict[str, Tool] = {}
    context = Context(workspace, tree.root.name, {}, Attendant(tree.root))
    instructions, problems = await project_instructions(context)
    if setup.notify_command:
        trust = Trust(tree.host.home, tree.record.environment, str(workspace.directory))
        notifying = await trio.to_thread.run_sync(Configured, setup.notify_command, trust)
        problems += [f"notify_command: {notifying.caveat}"] if notifying.caveat else []
    if setup.mcp:
        from outlayd.tools.mcp import open_servers

        try:
            # Runs that are resumed may have questions of their own open.
            person = Attendant(tree.root) if tree.record.prompt is not None else None
            servers = await stack.enter_async_context(open_servers(setup.mcp, workspace, person))
            extra, problems = dict(servers.tools), problems + servers.problems
        except Refusal as refusal:
            problems.append(refusal.message)
    if tree.record.prompt is not None:
        tree.questions.forget_approval(tree.root)
    for problem in problems:
        tree.note(workspace.masked(problem, context.person))
    tree.toolbox = Toolbox(tree, workspace, instructions, extra)


def _open_conversation(tree: Tree) -> None:
    root, prompt = tree.root, tree.record.prompt
    talk = root.open_conversation()
    talk.load(None if prompt is None else tree.toolbox.opening())
    if prompt is None:
        return
    abandon_tool_calls(root)  # if a restart kept the last prompt from doing so
    talk.add(Prompt(prompt or root.record.title))
    if tree.record.script:
        talk.add(scripting.as_reply(root, tree.record.script, prompt))
        tree.record.script = ""
    tree.record.prompt = None
    tree.save()
    tree.emit(events.TreeStarted(root.name, talk.task))


async def _look_after(tree: Tree) -> None:
    """Once each run is back where it was, a stored pause has its steps again or is withdrawn."""
    while tree.record.pause and any(run.waiting_for in BETWEEN_STEPS for run in tree.live.values()):
        await trio.sleep(0.001)
    tree.resumed.set()
    tree.pauses.unparked()
    await tree.questions.expire()


async def _close(tree: Tree) -> None:
    host, root, session, record = tree.host, tree.root, tree.session, tree.record
    if root.conversation:
        abandon_tool_calls(root)
    inbox.name_flagged_files(tree)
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
