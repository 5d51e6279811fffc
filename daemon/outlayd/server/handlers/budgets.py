"""Reading and setting limits: a session's, and those that config gives new sessions."""

from dataclasses import dataclass

from outlay_protocol import commands
from outlay_protocol.paths import Home
from outlay_protocol.status import Budget
from outlayd.reports.status import Statuses
from outlayd.server.client import Client
from outlayd.sessions import defaults, settings
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.steering import Steering


@dataclass(frozen=True)
class BudgetHandlers:
    sessions: Sessions
    steering: Steering
    statuses: Statuses
    home: Home

    async def get_token_budget_status(
        self, command: commands.GetTokenBudgetStatus, client: Client
    ) -> Budget:
        return self.statuses.budget(self.sessions.get(command.session))

    async def set_token_budget(self, command: commands.SetTokenBudget, client: Client) -> Budget:
        session = await self.sessions.get_resumed(command.session)
        self.steering.set_limits(session, command)
        return self.statuses.budget(session)

    async def get_default_budget(
        self, command: commands.GetDefaultBudget, client: Client
    ) -> commands.Defaults:
        return defaults.read(self.home.config)

    async def set_default_budget(
        self, command: commands.SetDefaultBudget, client: Client
    ) -> commands.Defaults:
        defaults.write(self.home.config, settings.asked(command), command.preset)
        return defaults.read(self.home.config)
