"""Each tree's task, from its place in the queue to its last event.

A new tree and one that a restart has found go through the same steps:

1. Wait for its client, if it was tied to one before a restart, and then for its turn.
2. Get its equipment, and put its prompt in the conversation unless that is there already.
3. Drive its root to an ending, while a second task looks after its questions.
4. Tell of the ending, close its spender, and give the next tree its turn.
"""

from collections.abc import Mapping

import structlog
import trio

from outlay_protocol import events
from outlay_protocol.paths import Home
from outlayd.agent.agent import Equipment, conversation_id
from outlayd.agent.loop import drive
from outlayd.agent.records import Begun, Failed, QueuedPrompt, QueuedScript, TreeRecord
from outlayd.agent.tools import scripting
from outlayd.agent.tools.replies import abandon_tool_calls
from outlayd.agent.tree import Tree
from outlayd.config import Config
from outlayd.conversation.conversation import Conversation
from outlayd.conversation.entries import Prompt
from outlayd.metering import waits
from outlayd.metering.waits import Wait
from outlayd.questions.questions import AboutCall
from outlayd.sessions.equipment import Outfitter
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.trees import TreeBuilder
from outlayd.store.store import Store

CLIENT_GRACE_S = 30
KEYS_WAIT_S = 0.2


class Lifetimes:
    def __init__(
        self,
        sessions: Sessions,
        builder: TreeBuilder,
        outfitter: Outfitter,
        home: Home,
        store: Store,
        daemons_variables: Mapping[str, str],
        nursery: trio.Nursery,
    ) -> None:
        self._sessions = sessions
        self._builder = builder
        self._outfitter = outfitter
        self._home = home
        self._store = store
        self._daemons_variables = daemons_variables  # only ever a source of the same keys
        self._nursery = nursery
        self.all_resumed = trio.Event()

    def resume_all(self) -> None:
        """Every earmark and reserve is back on its account before any run takes a step."""
        resuming = []
        for id_ in self._store.live_trees():
            record = self._store.require("trees", id_, TreeRecord)
            session = self._sessions.by_id(record.session)
            self.launch(session, self._builder.restore(session, record), None)
            resuming.append(session)

        async def wait_for_all() -> None:
            while resuming:
                await resuming.pop().until_resumed()
            self.all_resumed.set()

        self._nursery.start_soon(wait_for_all)

    def launch(self, session: Session, tree: Tree, config_when_sent: Config | None) -> None:
        self._sessions.enqueue(session, tree)
        self._store.set_listed("live_trees", tree.record.id, True)
        self._nursery.start_soon(self._live, session, tree, config_when_sent)

    async def offer_keys(self, variables: Mapping[str, str]) -> None:
        """To every live tree. A key command may be slow, so this returns while that goes on."""
        offered = trio.Event()

        async def offer() -> None:
            for tree in list(self._sessions.live_trees):
                await _offer_keys(tree, variables)
            offered.set()

        self._nursery.start_soon(offer)
        with trio.move_on_after(KEYS_WAIT_S):
            await offered.wait()

    async def _live(self, session: Session, tree: Tree, config_when_sent: Config | None) -> None:
        root = tree.root
        log = structlog.get_logger()
        try:
            with root.scope:
                await _wait_for_client(tree)
                with root.payer.waiting(Wait(waits.QUEUE)):
                    while session.trees[0] is not tree and not root.has_ended:
                        await session.feed.until_woken()
                if not root.has_ended:
                    await self._work(session, tree, config_when_sent)
        except Exception as error:
            log.exception("tree failed", run=root.name)
            tree.fail(root, "internal", f"internal error ({error!r}); see {self._home.log}")
        try:
            await self._close(session, tree)
        except Exception:
            log.exception("cannot close tree", run=root.name)

    async def _work(self, session: Session, tree: Tree, config_when_sent: Config | None) -> None:
        session.give_turn_to(tree)
        await _offer_keys(tree, self._daemons_variables)
        directory = session.record.directory
        async with self._outfitter.equip(tree, directory, config_when_sent) as equipment:
            if tree.record.kind == "handoff":
                await self._store.commit()  # its conversation is a copy, which is read from disk
            conversation = _open_conversation(tree, equipment)
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_look_after_questions, tree)
                    await drive(tree, equipment, tree.root, conversation)
                    nursery.cancel_scope.cancel()
            finally:
                if tree.root.has_ended:
                    abandon_tool_calls(tree.root, conversation, equipment.toolbox)

    async def _close(self, session: Session, tree: Tree) -> None:
        root = tree.root
        ending = root.record.ending
        assert ending is not None
        _tell_of_flagged_files(tree)
        if isinstance(tree.record.stage, Begun):
            await self._store.commit()
            entries = self._store.count_entries(conversation_id(tree, root))
            session.mark_prompt_end(entries, session.feed.seq + 1)  # with TreeEnded
        answer = ending.text if ending.state == "done" else None
        error = ending.reason if isinstance(ending, Failed) else None
        scaled_down = tree.notes.record.scaled_down
        session.feed.emit(events.TreeEnded(root.name, ending.state, answer, scaled_down, error))
        _tell_of_ending(tree)
        tree.spender.close()
        self._store.set_listed("live_trees", tree.record.id, False)
        session.save()
        await self._store.commit()
        self._sessions.dequeue(session, tree)
        tree.resumed.set()
        session.feed.wake()
        log = structlog.get_logger()
        log.info("tree ended", session=session.name, run=root.name, state=ending.state)


async def _offer_keys(tree: Tree, variables: Mapping[str, str]) -> None:
    await tree.spender.keyring.take_back_from(variables, list(tree.record.models.values()))


async def _wait_for_client(tree: Tree) -> None:
    """The client that it was tied to may have died with the last daemon."""
    if tree.spender.pauses.current:
        tree.claim()
    if tree.record.tied and not tree.claimed.is_set():
        with tree.root.payer.waiting(Wait(waits.CLIENT)), trio.move_on_after(CLIENT_GRACE_S):
            await tree.claimed.wait()
        if not tree.claimed.is_set():
            tree.stop(tree.root, "its client went away")


def _open_conversation(tree: Tree, equipment: Equipment) -> Conversation:
    root = tree.root
    stage = tree.record.stage
    id_ = conversation_id(tree, root)
    if isinstance(stage, Begun):
        return equipment.conversations.restore(id_, root.model)
    opening = equipment.toolbox.opening(equipment.toolbox.allowed)
    conversation = equipment.conversations.restore(id_, root.model, opening)
    # A restart may have kept the last prompt from doing this.
    abandon_tool_calls(root, conversation, equipment.toolbox)
    match stage:
        case QueuedPrompt(text):
            conversation.add(Prompt(text))
        case QueuedScript(source, input):
            conversation.add(Prompt(input or root.record.title))
            conversation.add(scripting.as_reply(root.name, source, input))
    tree.begin(conversation.task)
    return conversation


async def _look_after_questions(tree: Tree) -> None:
    """Once each run is back where it was, a stored pause has its steps again or is withdrawn.

    From then on, each question that has waited its time is closed.
    """
    pauses = tree.spender.pauses
    while pauses.current and any(run.payer.reason.is_between_steps for run in tree.live.values()):
        await trio.sleep(0.001)
    tree.resumed.set()
    pauses.unparked()
    while True:
        expired = await tree.questions.next_expired()
        if isinstance(expired.about, AboutCall):
            tree.approvals.time_out(expired)
        else:
            pauses.time_out()


def _tell_of_flagged_files(tree: Tree) -> None:
    text = tree.notes.name_flagged_files()
    if text and not tree.record.attended:
        tree.sender.post_notice("check", text, f"outlay status {tree.feed.name}")


def _tell_of_ending(tree: Tree) -> None:
    """Nobody saw how an unattended tree ended."""
    if tree.record.attended:
        return
    notes = tree.notes.record
    failures = [run.phase.reason for run in tree.runs.values() if isinstance(run.phase, Failed)]
    command = f"outlay status {tree.feed.name}"
    if isinstance(tree.root.phase, Failed):
        tree.sender.post_notice("failed", tree.root.phase.reason, command)
    elif notes.scaled_down:
        tree.sender.post_notice("scaled_down", " ".join(notes.texts), command)
    elif failures:
        text = f"Failed helpers: {len(failures)}. {failures[0]}"
        tree.sender.post_notice("scaled_down", text, command)
