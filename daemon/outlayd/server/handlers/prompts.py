"""Starting, watching and stopping a session's work."""

from dataclasses import dataclass
from functools import partial

from outlay_protocol import commands
from outlay_protocol.errors import Refusal
from outlay_protocol.status import Status
from outlayd.ids import id_of
from outlayd.reports.status import Statuses
from outlayd.server.client import Client
from outlayd.sessions import steering
from outlayd.sessions.plans import Planner
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.starting import Starter


@dataclass(frozen=True)
class PromptHandlers:
    sessions: Sessions
    planner: Planner
    starter: Starter
    statuses: Statuses

    async def start_run(self, command: commands.StartRun, client: Client) -> Status:
        session, tree = self.starter.start(await self.planner.plan(command))
        if command.stop_on_disconnect:
            client.tie(tree)
        return self.statuses.of_tree(session, tree)

    async def handoff(self, command: commands.Handoff, client: Client) -> Status:
        plan = await self.planner.plan(self.starter.prompt_for(command))
        return self.statuses.of_tree(*self.starter.hand_off(plan))

    async def get_status(self, command: commands.GetStatus, client: Client) -> Status:
        session = await self.sessions.get_resumed(command.session)
        return self.statuses.of_session(session, command.run)

    async def wait(self, command: commands.Wait, client: Client) -> Status:
        session = await self._claimed(command.session)
        tree = session.live_tree(None if command.run is None else id_of("run", command.run))
        if tree is None:
            return self.statuses.of_session(session, command.run)
        while session.state_of(tree) == "running":
            if command.stop_on_disconnect:
                client.tie(tree)
            await session.feed.until_woken()
            if command.run is None:
                tree = session.live_tree() or tree
        client.untie([tree])
        return self.statuses.of_tree(session, tree)

    async def attach(self, command: commands.Attach, client: Client) -> commands.Attached:
        session = await self._claimed(command.session)
        seq = session.feed.seq
        if command.after is not None and command.after > seq:
            raise Refusal("bad_request", f"{session.name} has only {seq} events")
        status = partial(self.statuses.of_session, session)
        after = seq if command.after is None else command.after
        client.follow(session, after, status if command.live else None)
        return commands.Attached(status(), seq)

    async def detach(self, command: commands.Detach, client: Client) -> commands.Done:
        client.leave(self.sessions.get(command.session))
        return commands.Done()

    async def send_message(self, command: commands.SendMessage, client: Client) -> Status:
        session = await self.sessions.get_resumed(command.session)
        return self.statuses.of_tree(session, steering.send_message(session, command))

    async def stop(self, command: commands.Stop, client: Client) -> Status:
        session = self.sessions.get(command.session)
        if command.run:
            return self.statuses.of_tree(session, steering.stop_run(session, command.run))
        steering.stop_all(session)
        return self.statuses.of_session(session)

    async def _claimed(self, name: str) -> Session:
        """A client that watches a session keeps its trees from stopping after a restart."""
        for tree in self.sessions.get(name).trees:
            tree.claim()
        return await self.sessions.get_resumed(name)
