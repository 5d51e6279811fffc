"""What a spender does when a limit runs out, and the three answers to its pause.

A pause is a stored question. The steps that wait for it are not stored: after a restart they ask
again, and park again. So a pause that has no steps withdraws itself only once all have had the
chance to come back.
"""

from collections.abc import Iterable, Mapping
from typing import Protocol

from outlay_protocol import amounts, events
from outlay_protocol.commands import ResumePause
from outlay_protocol.errors import Refusal
from outlay_protocol.status import UNITS, InboxItem, LimitStatus, Pause, Raise
from outlayd.budget.accounts import Limit
from outlayd.budget.members import RunBudget, TreeBudget
from outlayd.budget.requests import Denied
from outlayd.budget.rules import RanOut
from outlayd.events import Feed
from outlayd.ids import name_of
from outlayd.metering import card, limits
from outlayd.metering.bounds import Quoters
from outlayd.metering.ledger import Ledger
from outlayd.metering.payer import Payer
from outlayd.metering.records import Recorder
from outlayd.questions.inbox import Sender
from outlayd.questions.notes import Notes
from outlayd.questions.questions import AboutBudget, Outcome, QuestionRecord, Questions


class Work(Protocol):
    """That which a spender pays for."""

    @property
    def is_watched(self) -> bool:
        """Whether somebody waits for its answer."""

    @property
    def is_resumed(self) -> bool:
        """Whether every step that was parked before a restart has asked again."""

    def progress(self) -> card.Progress: ...

    def stop_at_pause(self) -> None:
        """The person chose to stop."""

    def fail_for_budget(self, message: str) -> None:
        """A limit ran out under the policy `fail`."""


class Pauses:
    def __init__(
        self,
        *,
        work: Work,
        budget: TreeBudget,
        payers: Mapping[RunBudget, Payer],
        recorder: Recorder,
        ledger: Ledger,
        quoters: Quoters,
        questions: Questions,
        notes: Notes,
        sender: Sender,
        feed: Feed,
    ) -> None:
        self._work = work
        self._budget = budget
        self._payers = payers
        self._recorder = recorder
        self._ledger = ledger
        self._quoters = quoters
        self._questions = questions
        self._notes = notes
        self._sender = sender
        self._feed = feed

    @property
    def current(self) -> QuestionRecord | None:
        """The pause that is open, if one is."""
        pauses = self._recorder.record.pauses
        return self._questions.open.get(pauses[-1]) if pauses else None

    @property
    def has_parked_steps(self) -> bool:
        return bool(self._ledger.parked(self._budget))

    @property
    def in_the_way(self) -> list[Limit]:
        """The limits that parked steps have met."""
        parked = self._ledger.parked(self._budget)
        return list(dict.fromkeys(limit for met in parked.values() for limit in met))

    def card(self, pause: QuestionRecord) -> Pause:
        return card.draw(
            pause.name,
            self._feed.name,
            self._statuses(self.in_the_way),
            limits.raises(self._ledger.raises(self._budget, {}), self._budget),
            self._work.progress(),
            self._questions.expires_at(pause),
        )

    def inbox_item(self, pause: QuestionRecord) -> InboxItem:
        text = f"Ran out of {limits.named(self.in_the_way, self._budget)}."
        failures = (self._recorder.record.failures.get(payer.id) for payer in self._payers.values())
        if failure := next(filter(None, failures), None):
            text += f" Calls are failing: {failure}"
        command = f"outlay attach {self._feed.name}"
        return self._sender.item(pause.name, "pause", text, command, pause.opened_at)

    # What the ledger says

    def ran_out(self, effect: RanOut) -> None:
        payer = self._payers.get(effect.request.run)
        if payer is None:
            return
        named = limits.named(effect.limits, self._budget)
        remedy = limits.remedy(effect.limits, self._feed.name)
        run = name_of("run", payer.id)
        self._feed.emit(events.Exhausted(run, self._statuses(effect.limits), effect.then, remedy))
        for model in payer.models:
            if widening := self._quoters.of(model).widening:
                self._notes.add(widening)
        match effect.then, effect.request.outcome:
            case "fail", _:
                self._work.fail_for_budget(f"Ran out of {named}.")
            case "finish", Denied("unfunded", needed, free):
                figures = f"{free} tokens left to grant, {needed} needed"
                self._notes.add(f"A helper did not fit in {named}: {figures}.", scaled_down=True)
            case "refuse", _:
                self._notes.add(f"A script's helper did not fit in {named}.", scaled_down=True)
            case "finish", _:
                self._note_finishing(effect.limits)
            case "pause", _:
                if self.has_parked_steps and not self.current:
                    self._open(payer)
        self._questions.status_changed()

    def unparked(self) -> None:
        """A pause withdraws itself when no step is parked, unless a shutdown took the steps."""
        is_settled = self._work.is_resumed and self._ledger.is_admitting
        if is_settled and not self.has_parked_steps:
            self.close("withdrawn")

    # What the person says

    def answer(self, command: ResumePause) -> None:
        more = self._amounts(command)
        if more and command.choice != "continue":
            raise Refusal("bad_request", f"an amount goes with continue, not {command.choice}")
        match command.choice:
            case "continue":
                self._go_on(more)
            case "finish":
                self._finish("finish")
            case "stop":
                self._work.stop_at_pause()

    def time_out(self) -> None:
        waited = amounts.show(self._questions.timeout_ms or 0, "time")
        self._notes.add(f"Nobody answered the pause in {waited}.")
        self._finish("timed_out")

    def close(self, outcome: Outcome, raises: Iterable[Raise] = ()) -> None:
        """The open pause, if there is one."""
        if pause := self.current:
            self._questions.close(pause, outcome)
            self._questions.mark_heeded(pause)
            self._feed.emit(events.PauseClosed(pause.name, outcome, list(raises)))

    def _open(self, payer: Payer) -> None:
        pause = self._questions.ask(payer.id, AboutBudget(), self._notify)
        self._recorder.add_pause(pause.id)
        self._feed.emit(events.Paused(self.card(pause)))

    def _notify(self, pause: QuestionRecord) -> None:
        self._sender.notify(self.inbox_item(pause))

    def _finish(self, outcome: Outcome) -> None:
        self._note_finishing(self.in_the_way)
        self.close(outcome)
        self._ledger.finish(self._budget)

    def _go_on(self, more: Mapping[amounts.Unit, int]) -> None:
        raises = self._ledger.raises(self._budget, more)
        told = limits.raises(raises, self._budget)
        self._recorder.add_raises(told)
        self.close("continue", told)
        self._ledger.go_on(self._budget, raises)

    def _amounts(self, command: ResumePause) -> dict[amounts.Unit, int]:
        in_the_way = self.in_the_way
        units = list(dict.fromkeys(UNITS[limit.name] for limit in in_the_way))
        more: dict[amounts.Unit, int] = {}
        if command.more is not None:
            unit, amount = amounts.parse_among(command.more, units, ("tokens", "usd", "time"))
            more[unit] = amount
        if command.tokens is not None:
            more["tokens"] = amounts.parse(command.tokens, "tokens")
        if command.usd is not None:
            more["usd"] = amounts.parse(command.usd, "usd")
        if more.keys() - units:
            named = limits.named(in_the_way, self._budget)
            raise Refusal("bad_amount", f"that is the wrong unit: {named} ran out")
        depth = self._budget.account.depth
        if depth in in_the_way:
            amounts.parse_depth(depth.most + more.get("count", 0))
        return more

    def _statuses(self, met: Iterable[Limit]) -> list[LimitStatus]:
        return [limits.status(limit, self._budget, self._ledger.now_ms()) for limit in met]

    def _note_finishing(self, met: Iterable[Limit]) -> None:
        text = f"Finished without helpers: {limits.named(met, self._budget)} ran out."
        doubt = ""
        if estimated := self._budget.session.tokens.estimated:
            tokens = amounts.show(estimated, "tokens")
            doubt = f" {tokens} tokens of it are estimated, not billed for sure."
        self._notes.add(text, doubt, scaled_down=True)
