"""Unified diffs. Only the part of a file that changed is split into lines and compared."""

import difflib
import re
from bisect import bisect_left

_CONTEXT_LINES = 2
_COMPARED_LINES_MAX = 4000  # difflib takes quadratic time


def unified(name: str, before: str, after: str) -> str:
    end = "\n" if "\n" in before or "\n" in after else "\r"
    head = _shared_length(before, after)
    tail = _shared_length(before[head:][::-1], after[head:][::-1])
    start = head
    stop = len(before) - tail
    for _ in range(1 + _CONTEXT_LINES):  # out to whole lines, and then their context
        start = max(before.rfind(end, 0, start), 0)
        stop = before.find(end, stop) + 1 or len(before)
    start += bool(start)
    old = _lines(before[start:stop], end)
    new = _lines(after[start : stop + len(after) - len(before)], end)
    if len(old) + len(new) <= _COMPARED_LINES_MAX:
        lines = list(difflib.unified_diff(old, new, n=_CONTEXT_LINES))[2:]
    else:
        lines = [f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"]
        lines += [f"-{line}" for line in old] + [f"+{line}" for line in new]
    passed = before.count(end, 0, start)

    def finished(line: str) -> str:
        if line.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + passed), line)
        if line.endswith(end):
            return line.rstrip("\r\n") + "\n"
        return f"{line}\n\\ No newline at end of file\n"

    return f"--- {name}\n+++ {name}\n" + "".join(map(finished, lines))


def _shared_length(one: str, other: str) -> int:
    """How many characters both start with."""
    return bisect_left(range(len(one)), True, key=lambda at: not other.startswith(one[: at + 1]))


def _lines(text: str, end: str) -> list[str]:
    return re.findall(f"[^{end}]*{end}|[^{end}]+", text)
