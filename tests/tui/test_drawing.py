"""Markdown and history, with no screen."""

import pytest
from rich.console import Console

from outlay.tui import blocks
from outlay.tui.history import History
from outlay_protocol import events

REPLY = (
    "# Plan\n\nWords\nmore\n\n1. one\n\n2. two\n\n```py\na = 1\n\nb = 2\n```\n\n| a |\n|-|\n| 1 |\n"
)


def drawn(*parts, unfolded=False):
    return [line for block in parts for line in block.lines(Console(), 70, unfolded)]


def words(*parts, unfolded=False):
    return [line.text.strip() for line in drawn(*parts, unfolded=unfolded)]


def history_of(*heard):
    history = History()
    for event in (events.TreeStarted("r_1", "go"), *heard):
        history.hear(event)
    return history.blocks[1:]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("a Vec<T> <b>b</b>", "a Vec<T> <b>b</b>"),
        ("[bold]a[/bold] :smile:", "[bold]a[/bold] :smile:"),
        ("[here](http://a.test/)", "here (http://a.test/)"),
        ("![cat](http://a.test/c.png)", "[image: cat] (http://a.test/c.png)"),
        ("<http://a.test/%1b>", "http://a.test/\\x1b (http://a.test/%1b)"),
        ("a&#x202e;b \x1b[2J", "a\\u202eb \\x1b[2J"),
        ("__init__.py, a/__main__.py, **b** _c_", "__init__.py, a/__main__.py, b c"),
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


def test_a_commands_output_is_folded_to_its_end_and_stays_text():
    lines = [*map(str, range(20)), "[red]\x1b[2J", "[Exit status 1]"]
    told = history_of(
        events.ToolStarted("r_1", "c1", "shell", "make"),
        events.ToolEnded("r_1", "c1", error="0 1 2…", output="\n".join(lines)),
    )
    end = ["16", "17", "18", "19", "[red]\\x1b[2J", "[Exit status 1]"]
    assert words(*told) == ["✗ shell make", "… 16 more lines (Ctrl+O)", *end]
    assert words(*told, unfolded=True) == ["✗ shell make", *lines[:16], *end]


def test_with_no_output_as_from_an_older_daemon_the_error_is_shown():
    told = history_of(
        events.ToolStarted("r_1", "c1", "shell", "make"), events.ToolEnded("r_1", "c1", error="no")
    )
    assert words(*told) == ["✗ shell make", "no"]


def test_a_dropped_prompt_does_not_cut_the_reply_that_is_streaming():
    told = history_of(
        events.TextDelta("r_1", 0, "one"),
        events.TreeEnded("r_2", "stopped", None, False, None),
        events.TextDelta("r_1", 3, " two"),
    )
    assert words(*told) == ["A prompt was dropped before it started.", "one two"]
