"""One palette, for Textual's own widgets and for the colour names that `display` uses."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

BACKGROUND = "#16181d"
FOREGROUND = "#d5d9e0"
SURFACE = "#1e2128"
LINE = "#3a404c"
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = (
    *("#e08a8a", "#93c28f", "#e0c080"),
    *("#86aee8", "#bfa0e0", "#82c4cc"),
)


def app_theme() -> Theme:
    return Theme(
        "outlay",
        primary=BLUE,
        warning=YELLOW,
        error=RED,
        success=GREEN,
        foreground=FOREGROUND,
        background=BACKGROUND,
        surface=SURFACE,
        panel=LINE,
    )


def ansi_theme() -> TerminalTheme:
    names = (LINE, RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN, FOREGROUND)
    colours = [Color.parse(name).rgb for name in names]
    bright = [Color.parse("#7d8594").rgb, *colours[1:]]
    return TerminalTheme(Color.parse(BACKGROUND).rgb, colours[-1], colours, bright)
