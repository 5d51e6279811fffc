"""The pause card and approvals at a terminal, each answered by one key."""

import time

from rich.console import Console, RenderableType
from rich.text import Text

from outlay.display import cards, drawing, text
from outlay_protocol.commands import AnswerApproval, ResumePause
from outlay_protocol.status import UNITS, Approval, Pause, Status

_EXAMPLES = {"tokens": "200k", "usd": "2usd", "time": "30min", "count": "5"}


class CardPrompt:
    """The card on show, and the answer that is being typed for it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown: cards.Question | None = None
        self._takes_keys_at = 0.0  # earlier keys were not meant for this card
        self._answered: set[str] = set()
        self._amount: str | None = None  # as typed so far
        self.problem = ""

    @property
    def typing(self) -> bool:
        return self._amount is not None

    def answered(self) -> None:
        if self._shown:
            self._answered.add(self._shown.id)
        self._shown = None
        self._amount = None

    def draw(self, status: Status) -> RenderableType | None:
        shown = self._shown
        question = cards.to_show(cards.questions(status, self._answered), shown)
        if (shown and shown.id) != (question and question.id):
            self._takes_keys_at = time.monotonic() + cards.DEAF_S
            self._amount = None
            self.problem = ""
            if isinstance(question, Approval):  # it may be taller than the screen
                self._console.print(drawing.approval_body(question))
        self._shown = question
        problem = [Text(text.inert(self.problem), "red")] if self.problem else []
        match question:
            case Pause():
                body = drawing.pause_body(question)
                choices = self._pause_choices(question)
                return drawing.card(cards.title(question), body, Text(), *choices, *problem)
            case Approval():
                labels = (
                    (key, cards.APPROVAL_CHOICES[one]) for key, one in cards.APPROVAL_KEYS.items()
                )
                summary = Text(text.one_line(question.summary))
                return drawing.card(cards.title(question), summary, drawing.keys(*labels), *problem)
        return None

    def take(self, typed: str) -> ResumePause | AnswerApproval | None:
        """The answer that these keys complete, if they do. Pasted text chooses nothing."""
        shown = self._shown
        if not typed or shown is None or time.monotonic() < self._takes_keys_at:
            return None
        if self._amount is not None:
            return self._take_amount(shown.id, self._amount, typed)
        key = typed.lower()
        if isinstance(shown, Approval):
            choice = cards.APPROVAL_KEYS.get(key)
            return AnswerApproval(approval=shown.id, choice=choice) if choice else None
        if key == cards.AMOUNT_KEY:
            self._amount = ""
        if key in cards.PAUSE_KEYS:
            return ResumePause(pause=shown.id, choice=cards.PAUSE_KEYS[key])
        return None

    def _take_amount(self, pause: str, amount: str, typed: str) -> ResumePause | None:
        for key in typed:
            if key == "\x1b":
                self._amount = None
                self.problem = ""
                return None
            if key in "\r\n" and amount:
                self._amount = amount
                return ResumePause(pause=pause, choice="continue", more=amount)
            if key in "\x7f\b":
                amount = amount[:-1]
            elif key.isprintable():
                amount += key
        self._amount = amount
        return None

    def _pause_choices(self, pause: Pause) -> list[Text]:
        if self._amount is not None:
            like = _EXAMPLES[UNITS[pause.exhausted[0]]]
            hint = ("  Enter continues, Esc goes back", "dim")
            return [
                Text.assemble(f"How much more? (like {like}) ", (self._amount, "bold"), "▏", hint)
            ]
        go_on = ("c", cards.continuing(pause))
        others = (("f", cards.CHOICES["finish"]), ("s", cards.CHOICES["stop"]))
        return [drawing.keys(go_on), drawing.keys((cards.AMOUNT_KEY, "Another amount"), *others)]
