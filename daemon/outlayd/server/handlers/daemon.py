"""The daemon itself, and the keys and models that it can use."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from outlay_protocol import __version__, commands
from outlay_protocol.paths import Home
from outlayd.metering.ledger import Ledger
from outlayd.reports.models import usable_models
from outlayd.server.client import Client
from outlayd.sessions.lifetime import Lifetimes
from outlayd.sessions.sessions import Sessions


@dataclass(frozen=True)
class DaemonHandlers:
    sessions: Sessions
    lifetimes: Lifetimes
    ledger: Ledger
    home: Home
    shut_down: Callable[[bool], None]  # given whether it is for a restart

    async def provide_keys(self, command: commands.ProvideKeys, client: Client) -> commands.Done:
        await self.lifetimes.offer_keys(command.environment)
        return commands.Done()

    async def list_models(self, command: commands.ListModels, client: Client) -> commands.Models:
        return await usable_models(self.home, command.environment)

    async def get_daemon_status(
        self, command: commands.GetDaemonStatus, client: Client
    ) -> commands.DaemonStatus:
        return commands.DaemonStatus(
            pid=os.getpid(),
            socket=str(self.home.socket),
            version=__version__,
            revision=commands.REVISION,
            live_trees=len(list(self.sessions.live_trees)),
            calls_in_flight=self.ledger.calls_in_flight,
            parallel=self.ledger.slots,
            cpu_ms=int(time.process_time() * 1000),
            log=str(self.home.log),
        )

    async def shutdown(self, command: commands.Shutdown, client: Client) -> commands.Done:
        self.shut_down(command.restarting)
        return commands.Done()
