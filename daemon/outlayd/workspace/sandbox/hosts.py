"""Which hosts a prompt's commands may reach, and asking the person about the others."""

import math
from collections.abc import Callable, Iterable

import trio

from outlay_protocol.errors import Refusal
from outlayd.routes import Route
from outlayd.sites import Site
from outlayd.workspace.person import Person, Question
from outlayd.workspace.sandbox.network import Barred

QUESTIONS_MAX = 8  # for one command

# The person's own route to a URL. Raises Refusal if it is not known just now.
Upstream = Callable[[str], Route]


class Hosts:
    """Those in config, and the person's answers, which hold for the rest of the prompt."""

    def __init__(self, allowed: Iterable[Site], upstream: Upstream) -> None:
        self.allowed = list(allowed)
        self.upstream = upstream
        self.answers: dict[Site, bool] = {}


class Gate:
    """One command's way to them.

    A question outlives the connection that raised it, and the command too: most programs give up
    long before a person answers. The command's `timer` stands still meanwhile.
    """

    def __init__(
        self,
        hosts: Hosts,
        person: Person,
        command: str,
        timer: trio.CancelScope,
        asking: trio.Nursery,
    ) -> None:
        self._hosts = hosts
        self._person = person
        self._command = command
        self._timer = timer
        self._asking = asking
        self._one_at_a_time = trio.Lock()
        self._decided: dict[Site, trio.Event] = {}
        self._is_closed = False
        self.remarks: dict[Site, str] = {}  # for the model

    def close(self) -> None:
        """The command has ended, so no further question is put."""
        self._is_closed = True

    async def pass_to(self, site: Site) -> Route:
        """Raises Barred, or returns the person's own route to the site."""
        subject = site.as_asked_about()
        if not any(allowed.covers(site) for allowed in self._hosts.allowed):
            if subject not in self._hosts.answers and len(self._decided) < QUESTIONS_MAX:
                if subject not in self._decided:
                    self._decided[subject] = trio.Event()
                    self._asking.start_soon(self._ask, subject)
                await self._decided[subject].wait()
            if not self._hosts.answers.get(subject):
                refusal = (
                    f"The sandbox barred {subject}. The user can add it to sandbox.allow_hosts."
                )
                if len(self.remarks) < QUESTIONS_MAX:
                    self.remarks[subject] = refusal
                raise Barred(refusal)
        try:
            scheme = "http" if site.port == 80 else "https"
            return Route() if site.is_local else self._hosts.upstream(f"{scheme}://{site}")
        except Refusal as refusal:
            raise Barred(refusal.message) from None

    async def _ask(self, site: Site) -> None:
        async with self._one_at_a_time:
            if self._is_closed:
                self.remarks[site] = f"The command ended before the user was asked about {site}."
                return
            left_s = self._timer.deadline - trio.current_time()
            self._timer.deadline = math.inf
            place = f"{site} on this machine" if site.is_local else str(site)
            detail = f"{self._command}\n\nThe command could send it anything in the project."
            question = Question.of(f"host {site}", f"Let commands connect to {place}", detail)
            is_allowed = self._hosts.answers[site] = await self._person.allows(question)
            self._timer.deadline = trio.current_time() + left_s
            if self._is_closed:
                answer = "has now allowed it; run the command again" if is_allowed else "denied it"
                self.remarks[site] = f"The command asked for {site}. The user {answer}."
            self._decided[site].set()
