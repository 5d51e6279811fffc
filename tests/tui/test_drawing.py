"""Markdown and history, with no screen."""

import pytest
from rich.console import Console

from outlay.tui import blocks
from outlay.tui.history import History
from outlay_protocol import events

REPLY = (
    "# Plan\n\nWords\nmore\n\n1. one\n\n2. two\n\n```py\na = 1\n\nb = 2\n```\n\n| a |\n|-|\n| 1 |\n"
)


def drawn(*parts):
    return [line for block in parts for line in block.lines(Console(), 70, False)]


def words(*parts):
    return [line.text.strip() for line in drawn(*parts)]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("a Vec<T> <b>b</b>", "a Vec<T> <b>b</b>"),
        ("[bold]a[/bold] :smile:", "[bold]a[/bold] :smile:"),
        ("[here](http://a.test/)", "here (http://a.test/)"),
        ("![cat](http://a.test/c.png)", "[image: cat] (http://a.test/c.png)"),
        ("<http://a.test/%1b>", "http://a.test/\\x1b (http://a.test/%1b)"),
        ("a&#x202e;b \x1b[2J", "a\\u202eb \\x1b[2J"),
        ("```\n\x1b[31m\n```", "\\x1b[31m"),
    ],
)
def test_markdown_stays_text(source, shown):
    block = blocks.reply(source)
    assert words(block) == [shown]
    assert not any(part.style and part.style.link for line in drawn(block) for part in line)


def test_a_reply_streamed_by_the_character_reads_as_the_whole():
    speech = blocks.Speech()
    for character in REPLY:
        speech.text += character
        drawn(speech)
    assert list(filter(None, words(speech))) == list(filter(None, words(blocks.reply(REPLY))))


def test_a_reply_that_starts_afresh_replaces_what_was_streamed():
    history = History()
    for offset, more in ((0, "lost"), (0, "new"), (3, " words")):
        history.hear(events.TextDelta("r_1", offset, more))
    assert words(*history.blocks) == ["new words"]


@pytest.mark.parametrize("cut", range(1, 9))
def test_history_reads_the_same_wherever_a_page_ends(cut):
    stored = [
        events.TreeStarted("r_1", "go"),
        events.ToolStarted("r_1", "c1", "edit_file", "a.py"),
        events.ToolEnded("r_1", "c1", diff="-a\n+b"),
        events.RunStarted("r_2", "r_1", "one", None),
        events.RunStarted("r_3", "r_1", "two", None),
        events.ToolStarted("r_2", "c2", "read_file", "a helper's call"),
        events.Event(),
        events.Replied("r_1", "answer"),
        events.TreeEnded("r_1", "done", "answer", False, None),
    ]
    history = History()
    history.prepend(stored[cut:], cut)
    history.prepend(stored[:cut], 0)
    told = ["✓ edit_file a.py", "-a", "+b", "◆ 2 helpers one · two", "answer"]
    assert words(*history.blocks)[1:] == told
