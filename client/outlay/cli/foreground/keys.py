"""Single key presses from the terminal."""

import os
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def unbuffered() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def pressed() -> str:
    """All that was typed since the last look."""
    if not select.select([0], [], [], 0)[0]:
        return ""
    return os.read(0, 1024).decode(errors="ignore")
