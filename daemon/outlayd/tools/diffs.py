"""Unified diffs whose cost follows the size of the change, not of the file."""

import difflib
import io
import re

_CONTEXT_LINES = 2
_COMPARED_LINES_MAX = 4000  # difflib takes quadratic time


def unified(name: str, before: str, after: str) -> str:
    old, new = (io.StringIO(text, newline="").readlines() for text in (before, after))
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    head, tail = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) + len(new) <= _COMPARED_LINES_MAX:
        lines = list(difflib.unified_diff(old, new, n=_CONTEXT_LINES))[2:]
    else:
        lines = [f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"]
        lines += [f"-{line}" for line in old] + [f"+{line}" for line in new]

    def finished(line: str) -> str:
        if line.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + head), line)
        if line.endswith(("\n", "\r")):
            return line.rstrip("\r\n") + "\n"
        return f"{line}\n\\ No newline at end of file\n"

    return f"--- {name}\n+++ {name}\n" + "".join(map(finished, lines))


def _alike(old: list[str], new: list[str]) -> int:
    """How many lines both start with."""
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))
