"""Approvals as permission requests. A pause is never one, because editors grant these unasked."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import trio
from msgspec import Struct

from outlay import AlreadyAnswered, AsyncClient, OutlayError
from outlay.acp.rpc import Peer
from outlay.acp.updates import Updates
from outlay.display import cards
from outlay_protocol.commands import AnswerApproval
from outlay_protocol.status import Approval, Status

_KINDS = {"allow": "allow_once", "always": "allow_always", "deny": "reject_once"}
_OPTIONS = [
    {"optionId": choice, "name": name, "kind": _KINDS[choice]}
    for choice, name in cards.APPROVAL_CHOICES.items()
]


class _Outcome(Struct, rename="camel"):
    outcome: Literal["selected", "cancelled"]
    option_id: Literal["allow", "always", "deny"] = "deny"


class _Answer(Struct):
    outcome: _Outcome


class Approvals:
    """Keeps one request open for each approval that is."""

    def __init__(
        self,
        peer: Peer,
        client: AsyncClient,
        nursery: trio.Nursery,
        updates: Updates,
        cancel_turns: Callable[[], None],
    ) -> None:
        self._peer = peer
        self._client = client
        self._nursery = nursery
        self._updates = updates
        self._cancel_turns = cancel_turns
        self._asked: dict[str, trio.CancelScope] = {}
        self._dismissed: set[str] = set()

    def see(self, status: Status) -> None:
        for id_ in self._asked.keys() - {approval.id for approval in status.approvals}:
            self._asked.pop(id_).cancel()
        for approval in status.approvals:
            if approval.id not in self._asked:
                scope = self._asked[approval.id] = trio.CancelScope()
                self._nursery.start_soon(self._ask, status.session, approval, scope)

    def ask_again(self, status: Status) -> None:
        """For those that the editor put away with no answer."""
        while self._dismissed:
            self._asked.pop(self._dismissed.pop(), None)
        self.see(status)

    def withdraw(self) -> None:
        while self._asked:
            self._asked.popitem()[1].cancel()

    async def _ask(self, session: str, approval: Approval, scope: trio.CancelScope) -> None:
        call = self._updates.asking(approval)
        request = {"sessionId": session, "toolCall": call, "options": _OPTIONS}
        with scope:
            answer = await self._peer.ask("session/request_permission", request, _Answer)
        self._updates.answered(call["toolCallId"])
        if scope.cancelled_caught:
            return
        if answer and answer.outcome.outcome == "cancelled":
            self._dismissed.add(approval.id)
            self._cancel_turns()
            return
        choice = answer.outcome.option_id if answer else "deny"
        try:
            with suppress(AlreadyAnswered):
                await self._client.call(AnswerApproval(approval=approval.id, choice=choice))
        except OutlayError as error:
            self._dismissed.add(approval.id)
            self._updates.say(f"The answer to {approval.id} was not taken: {error.message}")
