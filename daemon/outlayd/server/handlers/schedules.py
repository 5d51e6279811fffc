"""Adding, listing, removing and firing schedules."""

from dataclasses import dataclass

from outlay_protocol import commands
from outlay_protocol.status import Schedule, Status
from outlayd.reports.status import Statuses
from outlayd.schedules.scheduler import Scheduler
from outlayd.server.client import Client


@dataclass(frozen=True)
class ScheduleHandlers:
    scheduler: Scheduler
    statuses: Statuses

    async def add_schedule(self, command: commands.AddSchedule, client: Client) -> Schedule:
        return await self.scheduler.add(command)

    async def list_schedules(
        self, command: commands.ListSchedules, client: Client
    ) -> commands.Schedules:
        return commands.Schedules(self.scheduler.listing())

    async def remove_schedule(
        self, command: commands.RemoveSchedule, client: Client
    ) -> commands.Done:
        await self.scheduler.remove(command.schedule)
        return commands.Done()

    async def run_schedule(self, command: commands.RunSchedule, client: Client) -> Status:
        return self.statuses.of_tree(*await self.scheduler.fire_now(command.schedule))
