"""What a tool call shows: text that no editor takes for markup, and diffs."""

import os
import re
from itertools import pairwise

from outlay.acp.rpc import Json
from outlay.display import text
from outlay.display.transcript import fenced

_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n", re.MULTILINE)
_NO_NEWLINE = "\\ No newline at end of file"


def verbatim(words: str, language: str = "") -> Json:
    body = {"type": "text", "text": fenced(text.inert(words), language)}
    return {"type": "content", "content": body}


def of_diff(unified: str, directory: str) -> Json:
    """A tool call's fields for a change to one file. A diff that was cut short is shown as text."""
    head, *parts = _HUNK.split(unified)
    named = re.fullmatch(r"--- .*\n\+\+\+ (.*)\n", head)
    as_text = {"content": [verbatim(unified, "diff")]}
    if not named or not parts:
        return as_text
    path = os.path.join(directory, named[1])
    diffs = []
    for at in range(0, len(parts), 5):
        old_start, old_count, _, new_count, body = parts[at : at + 5]
        old = _side(body, " -")
        new = _side(body, " +")
        if (len(old), len(new)) != (int(old_count or 1), int(new_count or 1)):
            return as_text
        before = None if old_start == "0" else text.inert("".join(old))
        after = text.inert("".join(new))
        diffs.append({"type": "diff", "path": path, "oldText": before, "newText": after})
    return {"content": diffs, "locations": [{"path": path, "line": int(parts[2])}]}


def _side(hunk: str, marks: str) -> list[str]:
    return [
        line[1:] + ("" if following == _NO_NEWLINE else "\n")
        for line, following in pairwise(hunk.split("\n"))
        if line and line[0] in marks
    ]
