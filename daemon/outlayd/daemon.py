"""The daemon: it builds the parts and hands each what it needs; then resumes, serves and drains."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import trio

from outlay_protocol import __version__
from outlay_protocol.commands import PROTOCOL, REVISION, SCHEMA_ID
from outlay_protocol.errors import Refusal
from outlay_protocol.framing import Hello
from outlay_protocol.paths import Home
from outlayd import config
from outlayd.drain import Drain
from outlayd.metering.ledger import Ledger
from outlayd.providers.transport import Transport
from outlayd.questions.inbox import Inbox
from outlayd.questions.notifier import Notifier
from outlayd.reports.status import Statuses
from outlayd.schedules.scheduler import Scheduler
from outlayd.server.dispatch import Dispatcher
from outlayd.server.handlers.budgets import BudgetHandlers
from outlayd.server.handlers.daemon import DaemonHandlers
from outlayd.server.handlers.prompts import PromptHandlers
from outlayd.server.handlers.questions import QuestionHandlers
from outlayd.server.handlers.schedules import ScheduleHandlers
from outlayd.server.handlers.sessions import SessionHandlers
from outlayd.server.listener import Listener
from outlayd.sessions.equipment import Outfitter
from outlayd.sessions.history import History, remember_earlier_projects
from outlayd.sessions.lifetime import Lifetimes
from outlayd.sessions.plans import Planner
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.starting import Starter
from outlayd.sessions.steering import Steering
from outlayd.sessions.trees import TreeBuilder
from outlayd.store.store import Store
from outlayd.workspace import homes
from outlayd.workspace.workspace import Workspaces

DRAIN_S = 60
COMMANDS_DRAIN_S = 3
DRAIN_POLL_S = 0.02
LAST_COMMIT_S = 10


class Tasks(NamedTuple):
    """The parts that have tasks of their own."""

    lifetimes: Lifetimes
    scheduler: Scheduler
    notifier: Notifier
    listener: Listener


class Daemon:
    """The caller holds the home's lock. Cancelling `serve` is a crash, and loses nothing."""

    def __init__(self, home: Home, environment: Mapping[str, str]) -> None:
        self._home = home
        self._environment = environment
        self._drain = Drain()
        self.hello = Hello(PROTOCOL, REVISION, SCHEMA_ID, __version__, os.getpid())
        self.store = Store(home.database)
        self._ledger = Ledger(self.store)
        self.sessions = Sessions(self.store, self._ledger)

    def shut_down(self, restarting: bool = False) -> None:
        self._ledger.stop_admitting()
        self._drain.begin(restarting=restarting)

    async def serve(self, task_status: trio.TaskStatus[Tasks] = trio.TASK_STATUS_IGNORED) -> None:
        with closing(self.store), ExitStack() as resources:
            async with trio.open_nursery() as writing:
                writing.start_soon(self.store.writer.run)
                async with trio.open_nursery() as work:
                    tasks = self._build(work, resources)
                    self._recover()
                    tasks.lifetimes.resume_all()
                    work.start_soon(tasks.scheduler.run)
                    work.start_soon(tasks.notifier.run)
                    await work.start(tasks.listener.serve, self._home.socket)
                    task_status.started(tasks)
                    await self._drain.begun.wait()
                    await self._let_steps_finish()
                    work.cancel_scope.cancel()
                with trio.move_on_after(LAST_COMMIT_S):
                    await self.store.commit_unless_stuck()
                writing.cancel_scope.cancel()

    def _build(self, nursery: trio.Nursery, resources: ExitStack) -> Tasks:
        home = self._home
        store = self.store
        ledger = self._ledger
        sessions = self.sessions
        transport = resources.enter_context(closing(Transport()))
        workspaces = Workspaces(home, nursery)
        resources.callback(workspaces.spaces.close)

        notifier = Notifier(store, home)
        inbox = Inbox(store, notifier)
        builder = TreeBuilder(home, store, ledger, inbox)
        outfitter = Outfitter(home, store, workspaces, transport, self._drain)
        lifetimes = Lifetimes(sessions, builder, outfitter, home, store, self._environment, nursery)
        history = History(sessions, workspaces.spaces, store)
        planner = Planner(sessions, home)
        starter = Starter(sessions, history, builder, lifetimes, ledger, home, store)
        steering = Steering(sessions, ledger, home, store)
        statuses = Statuses(sessions, ledger, home, store)
        scheduler = Scheduler(sessions, planner, starter, inbox, self._drain, home, store)

        handlers = (
            PromptHandlers(sessions, planner, starter, statuses),
            SessionHandlers(sessions, starter, history, statuses, store, lifetimes.all_resumed),
            BudgetHandlers(sessions, steering, statuses, home),
            QuestionHandlers(sessions, steering, statuses, inbox, lifetimes.all_resumed),
            ScheduleHandlers(scheduler, statuses),
            DaemonHandlers(sessions, lifetimes, ledger, home, self.shut_down),
        )
        listener = Listener(self.hello, Dispatcher(handlers, home, store), self._drain)
        return Tasks(lifetimes, scheduler, notifier, listener)

    def _recover(self) -> None:
        homes.register(self._home)
        remember_earlier_projects(self._home, self.store)
        self._ledger.charge_lost_calls()
        with suppress(Refusal):  # the next prompt will say what is wrong with config
            self._ledger.set_slots(config.load(self._home.config).parallel)

    async def _let_steps_finish(self) -> None:
        """A restart lets commands finish too. Who stops the daemon wants its processes gone."""
        if not self._drain.is_restart:
            self._drain.cut_effects_short(COMMANDS_DRAIN_S)
        with trio.move_on_after(DRAIN_S):
            await trio.sleep(DRAIN_POLL_S)  # lets the news reach clients
            while self._ledger.calls_in_flight or self._drain.has_effects:
                if self.store.writer.trouble and not await self.store.commit_unless_stuck():
                    return  # what they bring could not be stored
                await trio.sleep(DRAIN_POLL_S)
