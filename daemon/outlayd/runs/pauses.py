"""What a tree does when a limit runs out, and the three answers to its pause."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from outlay_protocol import amounts, events
from outlay_protocol.commands import ResumePause
from outlay_protocol.errors import Refusal
from outlay_protocol.status import UNITS
from outlayd.budget.accounts import Limit
from outlayd.budget.requests import Denied
from outlayd.budget.rules import RanOut
from outlayd.runs import card, limits

if TYPE_CHECKING:
    from outlayd.runs.tree import Tree


class Pauses:
    def __init__(self, tree: "Tree") -> None:
        self._tree = tree

    @property
    def blocking(self) -> list[Limit]:
        return list(dict.fromkeys(one for met in self._tree.budget.parked.values() for one in met))

    def ran_out(self, effect: RanOut) -> None:
        tree = self._tree
        run = tree.live.get(effect.request.run)
        if run is None:
            return
        now_ms, named = tree.host.ledger.rules.now_ms(), limits.named(effect.limits, tree.budget)
        figures = [limits.status(limit, tree.budget, now_ms) for limit in effect.limits]
        remedy = limits.remedy(effect.limits, tree.session.name)
        tree.emit(events.Exhausted(run.name, figures, effect.then, remedy))
        if run.conversation and (wider := run.conversation.quoter.widening):
            tree.note(wider)
        match effect.then, effect.request.outcome:
            case "fail", _:
                tree.fail("budget", f"Ran out of {named}.")
            case "finish", Denied("unfunded", needed, free):
                figures_text = f"{free} tokens left to grant, {needed} needed"
                tree.note(f"A helper did not fit in {named}: {figures_text}.", scaled_down=True)
            case "refuse", _:
                tree.note(f"A script's helper did not fit in {named}.", scaled_down=True)
            case "finish", _:
                self._note_finishing(effect.limits)
            case "pause", _ if tree.budget.parked and not tree.questions.pause:
                pause = tree.questions.ask(run)
                tree.record.pause = tree.record.last_pause = pause.id
                tree.save()
                tree.emit(events.Paused(card.draw(tree, pause)))
        tree.changed()

    def unparked(self) -> None:
        """A pause withdraws itself when no step is parked, unless a shutdown took the steps."""
        tree = self._tree
        if tree.resumed.is_set() and not tree.budget.parked and not tree.host.draining:
            tree.questions.close(tree.questions.pause, "withdrawn")

    def answer(self, command: ResumePause) -> None:
        tree = self._tree
        more = self._amounts(command)
        if more and command.choice != "continue":
            raise Refusal("bad_request", f"an amount goes with continue, not {command.choice}")
        match command.choice:
            case "continue":
                self._go_on(more)
            case "finish":
                self.finish("finish")
            case "stop":
                tree.stop(tree.root)

    def finish(self, outcome: str) -> None:
        tree = self._tree
        self._note_finishing(self.blocking)
        tree.questions.close(tree.questions.pause, outcome)
        tree.host.ledger.finish(tree.budget)

    def _go_on(self, more: Mapping[amounts.Unit, int]) -> None:
        tree, ledger = self._tree, self._tree.host.ledger
        raises = ledger.rules.raises(tree.budget, more)
        told = limits.raises(raises, tree.budget)
        tree.record.raises += told
        tree.questions.close(tree.questions.pause, "continue", told)
        ledger.go_on(tree.budget, raises)

    def _amounts(self, command: ResumePause) -> dict[amounts.Unit, int]:
        units = list(dict.fromkeys(UNITS[limit.name] for limit in self.blocking))
        more: dict[amounts.Unit, int] = {}
        if command.more is not None:
            unit, amount = amounts.parse_among(command.more, units, ("tokens", "usd", "time"))
            more[unit] = amount
        if command.tokens is not None:
            more["tokens"] = amounts.parse(command.tokens, "tokens")
        if command.usd is not None:
            more["usd"] = amounts.parse(command.usd, "usd")
        if more.keys() - units:
            named = limits.named(self.blocking, self._tree.budget)
            raise Refusal("bad_amount", f"that is the wrong unit: {named} ran out")
        depth = self._tree.budget.account.depth
        if depth in self.blocking:
            amounts.parse_depth(depth.most + more.get("count", 0))
        return more

    def _note_finishing(self, met: Iterable[Limit]) -> None:
        named = limits.named(met, self._tree.budget)
        lost = self._tree.session.account.tokens.estimated
        doubt = f" {amounts.show(lost, 'tokens')} tokens of it are estimated, not billed for sure."
        text = f"Finished without helpers: {named} ran out."
        self._tree.note(text, doubt if lost else "", scaled_down=True)
