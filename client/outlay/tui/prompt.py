"""Where a person types: several lines, pastes, earlier prompts, and completion of commands."""

from collections.abc import Collection
from os.path import commonprefix

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from outlay.display import text

_NEW_LINE = ("ctrl+j", "shift+enter", "alt+enter")


class Prompt(TextArea):
    class Sent(Message):
        def __init__(self, words: str) -> None:
            super().__init__()
            self.words = words

    def __init__(self, placeholder: str, commands: Collection[str] = ()) -> None:
        super().__init__(id="prompt", placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = False
        self._commands = commands
        self._sent: list[str] = []
        self._recalled = 0
        self._refused: str | None = None

    @property
    def completions(self) -> list[str]:
        typed = self.text
        return [name for name in self._commands if typed and name.startswith(typed)]

    @property
    def holds_refused(self) -> bool:
        return self.text == self._refused

    def give_back(self, words: str) -> None:
        """What was refused goes in front of whatever has been typed since."""
        self._set(f"{words}\n{self.text}" if self.text else words)
        self._refused = self.text

    def _set(self, words: str) -> None:
        self.replace(words, (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            self._enter()
        elif event.key in _NEW_LINE:
            self._type("\n")
        elif event.key == "tab":
            self._complete()
        elif event.key == "backspace":  # as a binding, it would be passed by the keys behind it
            self.action_delete_left()
        elif not (event.key in ("up", "down") and self._recall(-1 if event.key == "up" else 1)):
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self._type(text.inert(event.text.replace("\r\n", "\n").replace("\r", "\n")))

    def _type(self, words: str) -> None:
        self.replace(words, *self.selection, maintain_selection_offset=False)

    def _enter(self) -> None:
        words = self.text
        if words.endswith("\\") and self.cursor_at_end_of_text:
            self._set(f"{words[:-1]}\n")
            return
        if words.strip() and words not in self._sent[-1:]:
            self._sent.append(words)
        self.clear()
        self.post_message(self.Sent(words))

    def _complete(self) -> None:
        if names := self.completions:
            self._set(commonprefix(names) + " " * (len(names) == 1))  # noqa: RUF071
        else:
            self._type("\t")

    def _recall(self, step: int) -> bool:
        """Only over an empty prompt, or an earlier one that has not been edited."""
        if not self.text:
            self._recalled = len(self._sent)
        elif self._sent[self._recalled : self._recalled + 1] != [self.text]:
            return False
        at_edge = self.cursor_at_first_line if step < 0 else self.cursor_at_last_line
        if not at_edge or not 0 <= self._recalled + step <= len(self._sent):
            return False
        self._recalled += step
        self._set([*self._sent, ""][self._recalled])
        return True
