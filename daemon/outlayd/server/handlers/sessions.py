"""Making, listing, reading and deleting sessions."""

from dataclasses import dataclass

import trio

from outlay_protocol import commands
from outlay_protocol.status import Receipt, Status
from outlayd.reports.export import export
from outlayd.reports.receipts import receipt
from outlayd.reports.status import Statuses
from outlayd.server.client import Client
from outlayd.sessions.history import History
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.starting import Starter
from outlayd.store.store import Store


@dataclass(frozen=True)
class SessionHandlers:
    sessions: Sessions
    starter: Starter
    history: History
    statuses: Statuses
    store: Store
    all_resumed: trio.Event

    async def create_session(self, command: commands.CreateSession, client: Client) -> Status:
        return self.statuses.of_session(self.starter.create_session(command))

    async def fork(self, command: commands.Fork, client: Client) -> Status:
        fork = self.history.fork(self.sessions.get(command.session), command.at)
        return self.statuses.of_session(fork)

    async def delete_session(
        self, command: commands.DeleteSession, client: Client
    ) -> commands.Done:
        self.history.delete(self.sessions.get(command.session))
        return commands.Done()

    async def list_sessions(
        self, command: commands.ListSessions, client: Client
    ) -> commands.Sessions:
        await self.all_resumed.wait()
        return commands.Sessions(self.statuses.summaries(command.directory, command.limit))

    async def export_session(
        self, command: commands.ExportSession, client: Client
    ) -> commands.Export:
        await self.store.commit_unless_stuck()
        return export(self.store, self.sessions.get(command.session), command.run)

    async def get_receipt(self, command: commands.GetReceipt, client: Client) -> Receipt:
        await self.store.commit_unless_stuck()
        return receipt(self.store, self.sessions.get(command.session))
