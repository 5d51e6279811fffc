"""What the simulated model says. Its steps are fixed, and its findings come from tool results."""

import re
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import PurePath
from typing import Any

Call = tuple[str, dict[str, str]]
Move = tuple[str, list[Call]]  # words, and tool calls
Play = Generator[Move, list[str], str]  # it is sent its calls' results, and returns its answer

SHOWN = 3


def reply(messages: list[dict[str, Any]], closing: bool) -> Move:
    """Plays the brief again from its start, with the results that the conversation holds."""
    brief = messages[1]["content"].partition("\n")[0]
    play = _PLAYS.get(brief, _survey)()
    steps: list[list[str]] = []
    for message in messages[2:]:
        if message["role"] == "assistant":
            steps.append([])
        elif message["role"] == "tool":
            steps[-1].append(_without_notes(message["content"]))
    move = next(play)
    try:
        for results in steps:
            move = play.send(results)
    except StopIteration as end:
        return end.value, []
    return ("The budget ran out before this was finished.", []) if closing else move


def _without_notes(result: str) -> str:
    return re.split(r"\n\n\[(?:Helper |Left: |The budget |No limit )", result)[0]


def _delegate(*briefs: str) -> list[Call]:
    return [("delegate", {"brief": brief}) for brief in briefs]


def _survey() -> Play:
    briefs = ("Count the files by kind", "Read the README", "Look through the code")
    findings = yield "Three helpers will look in parallel.", _delegate(*briefs)
    return "\n".join(["What the helpers found:", "", *findings])


def _code() -> Play:
    briefs = ("Find what is left to do", "Find the retry loops", "Find the tests")
    findings = yield "Splitting this three ways.", _delegate(*briefs)
    return "\n".join(findings)


def _kinds() -> Play:
    (listing,) = yield "Listing the files.", [("list_files", {"pattern": "*"})]
    names, cut = _lines(listing)
    kinds = Counter(PurePath(name).suffix or "without a suffix" for name in names)
    if not kinds:
        return "- There are no files."
    common = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(SHOWN))
    return f"- Files: {'at least ' * cut}{len(names)}, with {common}."


def _readme() -> Play:
    (listing,) = yield "Looking for a README.", [("list_files", {"pattern": "{README,readme}*"})]
    names, _ = _lines(listing)
    if not names:
        return "- There is no README."
    path = min(names, key=len)
    (body,) = yield f"Reading {path}.", [("read_file", {"path": path, "end": "20"})]
    first = next((line.strip() for line in body.splitlines() if line[:1].isalpha()), "")
    return f'- {path} says: "{first[:160]}"'


def _finder(what: str, pattern: str) -> Callable[[], Play]:
    def play() -> Play:
        (found,) = yield f"Searching for {what}.", [("search", {"pattern": pattern})]
        lines, cut = _lines(found)
        hits: Counter[str] = Counter()
        path = ""
        for line in lines:
            if re.match(r"\d+:", line):
                hits[path] += 1
            else:
                path = line
        if not hits:
            return f"- No line has {what}."
        path, count = hits.most_common(1)[0]
        words = f"Lines with {what}: {'at least ' * cut}{hits.total()}"
        (body,) = yield f"{words}. Reading {path}.", [("read_file", {"path": path, "end": "60"})]
        opening = next((line.strip() for line in body.splitlines() if line.strip()), "")
        return f"- {words}. {path} has {count}, and begins: {opening[:60]}"

    return play


def _lines(result: str) -> tuple[list[str], bool]:
    """The lines of a listing or a search, and whether it was cut."""
    if result in ("No files match.", "No matches."):
        return [], False
    lines = result.splitlines()
    cut = bool(lines) and lines[-1].startswith("[Cut")
    return lines[: len(lines) - cut], cut


_PLAYS: dict[str, Callable[[], Play]] = {
    "Count the files by kind": _kinds,
    "Read the README": _readme,
    "Look through the code": _code,
    "Find what is left to do": _finder("TODO or FIXME", r"\b(TODO|FIXME)\b"),
    "Find the retry loops": _finder("retry or backoff", r"(?i)\b(retry|backoff)\b"),
    "Find the tests": _finder("a test's start", r"\b(def test_|func Test|it\(|#\[test\])"),
}
