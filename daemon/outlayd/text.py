"""Shortening text."""

TRIMMED = "… [trimmed]"


def clip(text: str, chars_max: int) -> str:
    return text if len(text) <= chars_max else text[:chars_max] + TRIMMED


def last_of(text: str, chars_max: int) -> str:
    return text if len(text) <= chars_max else "…" + text[1 - chars_max :]


def one_line(text: str, chars_max: int) -> str:
    line = " ".join(text[: chars_max * 4].split())
    return line if len(line) <= chars_max else line[: chars_max - 1] + "…"
