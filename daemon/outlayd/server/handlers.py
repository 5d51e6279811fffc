"""What each command does. A method is named for its command's tag.

A handler that changes something awaits nothing afterwards, so that the change and its `key` are
stored in one commit.
"""

import os
import time
from typing import TYPE_CHECKING

import trio

from outlay_protocol import __version__, commands
from outlay_protocol.commands import Done
from outlay_protocol.errors import Refusal
from outlay_protocol.status import Budget, InboxItem, Receipt, Schedule, Status
from outlayd.runs import (
    defaults,
    export,
    history,
    inbox,
    lifetime,
    model_list,
    plans,
    receipts,
    settings,
    starting,
    steering,
    views,
)
from outlayd.runs.records import id_of
from outlayd.runs.session import Session
from outlayd.runs.tree import Tree

if TYPE_CHECKING:
    from outlayd.server.connection import Connection

KEYS_WAIT_S = 0.2


def _status(tree: Tree) -> Status:
    return views.status(tree.session, tree)


class Handlers:
    def __init__(self, connection: "Connection") -> None:
        self._connection, self._daemon = connection, connection.daemon
        self._sessions = connection.daemon.sessions
        self._host = self._sessions.host

    async def _session(self, name: str) -> Session:
        return await self._sessions.resumed(self._sessions.get(name))

    async def _watched(self, name: str) -> Session:
        for tree in self._sessions.get(name).trees:
            tree.claim()
        return await self._session(name)

    def _current(self, session: Session, root: str | None = None) -> Status:
        return views.status(session, self._sessions.tree(session, root))

    def _budget(self, session: Session) -> Budget:
        return views.budget(session, self._sessions.tree_budget(session))

    async def start_run(self, command: commands.StartRun) -> Status:
        tree = starting.start(self._sessions, await plans.make(self._sessions, command))
        if command.stop_on_disconnect:
            self._connection.tie(tree)
        return _status(tree)

    async def create_session(self, command: commands.CreateSession) -> Status:
        return views.status(starting.create_session(self._sessions, command), None)

    async def get_status(self, command: commands.GetStatus) -> Status:
        return self._current(await self._session(command.session), command.run)

    async def wait(self, command: commands.Wait) -> Status:
        session = await self._watched(command.session)
        tree = self._sessions.tree(session, command.run)
        while tree and tree.state == "running":
            if command.stop_on_disconnect:
                self._connection.tie(tree)
            await session.waiters.park()
            if command.run is None and session.trees:
                tree = session.trees[0]
        self._connection.untie([tree] if tree else [])
        return views.status(session, tree)

    async def attach(self, command: commands.Attach) -> commands.Attached:
        session = await self._watched(command.session)
        seq = session.feed.seq
        if command.after is not None and command.after > seq:
            raise Refusal("bad_request", f"{session.name} has only {seq} events")
        after = seq if command.after is None else command.after
        self._connection.follow(
            session, after, (lambda: self._current(session)) if command.live else None
        )
        return commands.Attached(self._current(session), seq)

    async def detach(self, command: commands.Detach) -> Done:
        self._connection.leave(self._sessions.get(command.session))
        return Done()

    async def list_sessions(self, command: commands.ListSessions) -> commands.Sessions:
        await self._sessions.all_resumed.wait()
        return commands.Sessions(
            history.summaries(self._sessions, command.directory, command.limit)
        )

    async def get_token_budget_status(self, command: commands.GetTokenBudgetStatus) -> Budget:
        return self._budget(self._sessions.get(command.session))

    async def set_token_budget(self, command: commands.SetTokenBudget) -> Budget:
        session = await self._session(command.session)
        steering.set_limits(self._sessions, session, command)
        return self._budget(session)

    async def get_default_budget(self, command: commands.GetDefaultBudget) -> commands.Defaults:
        return defaults.read(self._host.home.config)

    async def set_default_budget(self, command: commands.SetDefaultBudget) -> commands.Defaults:
        defaults.write(self._host.home.config, settings.asked(command), command.preset)
        return defaults.read(self._host.home.config)

    async def resume_pause(self, command: commands.ResumePause) -> Status:
        tree, _ = await steering.open_question(self._sessions, "pause", command.pause)
        tree.pauses.answer(command)
        return _status(tree)

    async def answer_approval(self, command: commands.AnswerApproval) -> Status:
        tree, question = await steering.open_question(self._sessions, "approval", command.approval)
        tree.questions.answer_approval(question, command.choice)
        return _status(tree)

    async def stop(self, command: commands.Stop) -> Status:
        session = self._sessions.get(command.session)
        if command.run:
            run = self._sessions.live_run(session, command.run)
            run.tree.stop(run, reason="the user stopped it")
            return _status(run.tree)
        for tree in session.trees:
            tree.stop(tree.root, reason="the user stopped it")
        return self._current(session)

    async def send_message(self, command: commands.SendMessage) -> Status:
        session = await self._session(command.session)
        return _status(steering.send_message(self._sessions, session, command))

    async def fork(self, command: commands.Fork) -> Status:
        source = self._sessions.get(command.session)
        return views.status(history.fork(self._sessions, source, command.at), None)

    async def handoff(self, command: commands.Handoff) -> Status:
        plan = await plans.make(self._sessions, starting.handoff_prompt(self._sessions, command))
        return _status(starting.start(self._sessions, plan, handoff=True))

    async def delete_session(self, command: commands.DeleteSession) -> Done:
        history.delete(self._sessions.get(command.session))
        return Done()

    async def export_session(self, command: commands.ExportSession) -> commands.Export:
        await self._host.store.commit_unless_stuck()
        return export.export(self._sessions.get(command.session), command.run)

    async def provide_keys(self, command: commands.ProvideKeys) -> Done:
        offered = trio.Event()

        async def offer() -> None:
            for tree in list(self._sessions.live_trees):
                await lifetime.offer_keys(tree, command.environment)
            offered.set()

        self._host.nursery.start_soon(offer)
        with trio.move_on_after(KEYS_WAIT_S):  # a key command may be slow, and it goes on
            await offered.wait()
        return Done()

    async def get_receipt(self, command: commands.GetReceipt) -> Receipt:
        await self._host.store.commit_unless_stuck()
        return receipts.receipt(self._sessions.get(command.session))

    async def list_models(self, command: commands.ListModels) -> commands.Models:
        return await model_list.usable_models(self._host.home, command.environment)

    async def add_schedule(self, command: commands.AddSchedule) -> Schedule:
        return await self._daemon.scheduler.add(command)

    async def list_schedules(self, command: commands.ListSchedules) -> commands.Schedules:
        return commands.Schedules(self._daemon.scheduler.listing())

    async def remove_schedule(self, command: commands.RemoveSchedule) -> Done:
        await self._daemon.scheduler.remove(command.schedule)
        return Done()

    async def run_schedule(self, command: commands.RunSchedule) -> Status:
        return _status(await self._daemon.scheduler.fire_now(command.schedule))

    async def get_inbox(self, command: commands.GetInbox) -> commands.Inbox:
        await self._sessions.all_resumed.wait()
        notices = self._host.store.all("notices", InboxItem, latest=command.limit)
        more = self._host.store.count("notices") - len(notices)
        return commands.Inbox([*inbox.waiting(self._sessions.live_trees), *notices], more)

    async def dismiss_notices(self, command: commands.DismissNotices) -> Done:
        self._host.store.remove_through("notices", id_of("notice", command.through))
        return Done()

    async def get_daemon_status(self, command: commands.GetDaemonStatus) -> commands.DaemonStatus:
        rules, home = self._host.ledger.rules, self._host.home
        return commands.DaemonStatus(
            pid=os.getpid(),
            socket=str(home.socket),
            version=__version__,
            revision=commands.REVISION,
            live_trees=len(self._sessions.live_trees),
            calls_in_flight=rules.in_flight,
            parallel=rules.slots,
            cpu_ms=int(time.process_time() * 1000),
            log=str(home.log),
        )

    async def shutdown(self, command: commands.Shutdown) -> Done:
        self._daemon.shut_down(restarting=command.restarting)
        return Done()
