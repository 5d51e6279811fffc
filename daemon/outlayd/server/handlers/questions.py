"""Answering pauses and approvals, and the inbox."""

from dataclasses import dataclass

import trio

from outlay_protocol import commands
from outlay_protocol.status import Status
from outlayd.ids import id_of
from outlayd.questions.inbox import Inbox
from outlayd.reports import waiting
from outlayd.reports.status import Statuses
from outlayd.server.client import Client
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.steering import Steering


@dataclass(frozen=True)
class QuestionHandlers:
    sessions: Sessions
    steering: Steering
    statuses: Statuses
    inbox: Inbox
    all_resumed: trio.Event

    async def resume_pause(self, command: commands.ResumePause, client: Client) -> Status:
        session, tree, _ = await self.steering.open_question("pause", command.pause)
        tree.spender.pauses.answer(command)
        return self.statuses.of_tree(session, tree)

    async def answer_approval(self, command: commands.AnswerApproval, client: Client) -> Status:
        session, tree, approval = await self.steering.open_question("approval", command.approval)
        tree.approvals.answer(approval, command.choice)
        return self.statuses.of_tree(session, tree)

    async def get_inbox(self, command: commands.GetInbox, client: Client) -> commands.Inbox:
        await self.all_resumed.wait()
        notices, older = self.inbox.notices(command.limit)
        return commands.Inbox([*waiting.items(self.sessions.live_trees), *notices], older)

    async def dismiss_notices(
        self, command: commands.DismissNotices, client: Client
    ) -> commands.Done:
        self.inbox.dismiss_through(id_of("notice", command.through))
        return commands.Done()
