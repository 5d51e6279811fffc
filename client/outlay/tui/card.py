"""The pause card and approvals.

A card never takes the focus, and no key that makes text leads to it. Whenever its question changes
it gives the focus back, and for a moment hears nothing, so no answer lands on an unread question.
"""

import time
from typing import ClassVar

from msgspec.structs import replace
from rich.console import Group
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.message import Message
from textual.widgets import Button, Input, Static

from outlay.display import cards, drawing, text
from outlay.tui.keys import in_order
from outlay_protocol.commands import AnswerApproval, ResumePause
from outlay_protocol.status import Approval, Pause

_KEYS_OUTSIDE = "Shift+Tab or click to answer"
_KEYS_INSIDE = "Press a letter · ↑ ↓ scroll · Esc goes back"


def _shortened(pause: Pause, lines_max: int) -> Pause:
    """On a small screen, the lists must not push the estimate out of sight."""

    def cut(lines: list[str]) -> list[str]:
        return lines if len(lines) <= max(2, lines_max) else [*lines[: max(1, lines_max - 1)], "…"]

    return replace(pause, done=cut(pause.done), remains=cut(pause.remains))


class _Choice(Button):
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = in_order(
        {"enter": "press", "right": "next(1)", "left": "next(-1)"}
    )

    def __init__(self, key: str, choice: str, label: str) -> None:
        super().__init__(Content.assemble((key, "bold"), f" {label}"), id=choice, compact=True)
        self.key = key

    def action_next(self, step: int) -> None:
        self.query_ancestor(Card).action_next(step)


class _Amount(Input):
    def on_key(self, event: events.Key) -> None:
        if event.key == "backspace":  # in its turn among the digits, which a binding would miss
            event.stop()
            self.action_delete_left()


class _Answers(HorizontalGroup):
    """Side by side if all fit, and else one to a line."""

    def on_resize(self) -> None:
        needed = sum(one.outer_size.width + one.styles.margin.width for one in self.children)
        self.set_class(needed - 1 > self.size.width, "-stacked")  # the last needs no margin


class Card(VerticalGroup):
    BINDINGS: ClassVar[list[BindingType]] = in_order(
        {
            **{key: f"choose('{key}')" for key in (*cards.PAUSE_KEYS, *cards.APPROVAL_KEYS)},
            cards.AMOUNT_KEY: "amount",
            "tab": "next(1)",
            "up": "read(-1)",
            "down": "read(1)",
            "pageup": "page(-1)",
            "pagedown": "page(1)",
        }
    )

    class Answered(Message):
        def __init__(self, question: str, command: ResumePause | AnswerApproval) -> None:
            super().__init__()
            self.question = question
            self.command = command

    def __init__(self) -> None:
        super().__init__()
        self.question: cards.Question | None = None
        self.hears_at = 0.0
        self._body = Static()
        self._problem = Static(id="problem")
        self._adds = Static(id="adds")
        self._amount = _Amount(
            placeholder="m amount", compact=True, restrict="[ -~]*", select_on_focus=False
        )
        self._amount.cursor_blink = False
        pause = [_Choice(key, one, cards.CHOICES[one]) for key, one in cards.PAUSE_KEYS.items()]
        self._pause = _Answers(pause[0], self._amount, *pause[1:])
        self._approval = _Answers(
            *(
                _Choice(key, one, cards.APPROVAL_CHOICES[one])
                for key, one in cards.APPROVAL_KEYS.items()
            )
        )
        self.display = False

    def compose(self) -> ComposeResult:
        yield self._body
        yield VerticalGroup(self._pause, self._approval, self._adds, self._problem, id="answers")

    def show(self, questions: list[cards.Question]) -> None:
        before = self.question
        question = cards.to_show(questions, before)
        if isinstance(question, Pause):
            question = _shortened(question, self.app.size.height // 4 - 2)
        self.question = question
        if (before and before.id) != (question and question.id):
            self._start_afresh()
        if question is None:
            return
        pause = isinstance(question, Pause)
        title = cards.title(question)
        title += f" (1 of {len(questions)})" if len(questions) > 1 else ""
        keys = _KEYS_INSIDE if self.has_focus_within else _KEYS_OUTSIDE
        if (title, keys) != (self.border_title, self.border_subtitle):
            self.border_title = title
            self.border_subtitle = keys
        if question == before:
            return
        self._pause.display = self._adds.display = pause
        self._approval.display = not pause
        if isinstance(question, Pause):
            self._body.update(drawing.pause_body(question))
            self._adds.update(Text(f"With no amount: {cards.raises(question.raises)}"))
        else:
            summary = Text(text.one_line(question.summary), "bold")
            self._body.update(Group(summary, drawing.approval_body(question)))

    def _start_afresh(self) -> None:
        if self.has_focus_within:
            self.screen.set_focus(self.screen.query_one("#prompt"))
        self.display = self.question is not None
        self.hears_at = time.monotonic() + cards.DEAF_S
        self._amount.value = ""
        self.scroll_home(animate=False)
        self.complain("")

    def complain(self, problem: str) -> None:
        self._problem.display = bool(problem)
        self._problem.update(Text(text.inert(problem)))

    def enter(self) -> None:
        if self.question:
            self.screen.set_focus(self._row.children[0])

    @property
    def _row(self) -> _Answers:
        return self._pause if isinstance(self.question, Pause) else self._approval

    def action_next(self, step: int) -> None:
        controls = list(self._row.children)
        if self.screen.focused in controls:
            at = controls.index(self.screen.focused) + step
            self.screen.set_focus(controls[at % len(controls)])

    def action_amount(self) -> None:
        if isinstance(self.question, Pause):
            self.screen.set_focus(self._amount)

    def action_read(self, lines: int) -> None:
        self.scroll_relative(y=lines, animate=False, immediate=True)

    def action_page(self, pages: int) -> None:
        in_sight = self.size.height - self.query_one("#answers").outer_size.height
        self.action_read(pages * max(1, in_sight - 1))

    def action_choose(self, key: str) -> None:
        if time.monotonic() < self.hears_at:
            return
        command: ResumePause | AnswerApproval
        match self.question:
            case Pause(name) if key in cards.PAUSE_KEYS:
                choice = cards.PAUSE_KEYS[key]
                more = self._amount.value.strip() if choice == "continue" else ""
                command = ResumePause(pause=name, choice=choice, more=more or None)
            case Approval(name) if key in cards.APPROVAL_KEYS:
                command = AnswerApproval(approval=name, choice=cards.APPROVAL_KEYS[key])
            case _:
                return
        self.post_message(self.Answered(name, command))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if isinstance(event.button, _Choice):
            self.action_choose(event.button.key)

    def on_input_submitted(self) -> None:
        self.action_choose("c")
