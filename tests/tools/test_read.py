import os
import re

import pytest

from outlayd.tools.base import OUTPUT_BYTES_MAX
from outlayd.tools.instructions import project_instructions


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"a\nb\n", "a\nb\n"),
        (b"a\r\nb\r\n", "a\r\nb\r\n"),
        (b"\xef\xbb\xbfa\n", "a\n"),
        (b"a\nb", "a\nb"),
        ("é\u2028😀".encode(), "é\u2028😀"),
        (b"", "[Empty file]"),
    ],
)
async def test_text_is_shown_as_it_is(agent, put, data, text):
    put("mes docs/été 1.txt", data)
    assert await agent.text("read_file", path="mes docs/été 1.txt") == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("hello\n".encode("utf-16"), "UTF-16"),
        ("one\ncafé\n".encode("latin-1"), "byte 0xe9 on line 2"),
    ],
)
async def test_what_is_not_utf8_is_refused_with_the_cause(agent, put, data, cause):
    path = put("f", data)
    assert cause in await agent.refusal("read_file", path="f")
    assert cause in await agent.refusal("edit_file", path="f", old="e", new="x")
    assert path.read_bytes() == data


async def test_a_range_of_lines(agent, put):
    put("f", "1\n2\n3\n4")
    assert await agent.text("read_file", path="f", start=2, end=3) == "2\n3\n"
    assert await agent.text("read_file", path="f", start=3, end=99) == "3\n4"
    assert await agent.text("read_file", path="f", end=1) == "1\n"
    assert "ends before" in await agent.refusal("read_file", path="f", start=5)
    assert "start <= end" in await agent.refusal("read_file", path="f", start=3, end=2)


async def test_a_range_of_lines_that_end_in_cr_is_refused_with_the_cause(agent, put):
    put("f", "1\r2\r3\r")
    assert "CR alone" in await agent.refusal("read_file", path="f", start=2)


@pytest.mark.parametrize(
    "content",
    ["".join(f"línea {n}\r\n" for n in range(9000)), "a\n" + "€" * 30_000 + "\nb\n"],
    ids=["many lines", "one huge line"],
)
async def test_following_the_notes_gives_the_whole_file(agent, put, content):
    put("f", "\ufeff" + content)
    collected, place = "", {}
    while True:
        page = await agent.text("read_file", path="f", **place)
        assert len(page.encode()) < OUTPUT_BYTES_MAX + 100
        text, *note = re.split(r"\n\[Cut in|\[Cut\.", page)
        collected += text
        if not note:
            break
        place = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", note[0])}
    assert collected == content


async def test_100_mb_are_read_anywhere_but_not_edited(agent, put):
    path = put("big.log", (b"x" * 99 + b"\n") * 1_000_000 + b"the end\n")
    assert await agent.text("read_file", path="big.log", start=1_000_001) == "the end\n"
    assert "too large" in await agent.refusal("edit_file", path="big.log", old="end", new="")
    path.unlink()


async def test_only_regular_files_are_opened(agent, project):
    os.mkfifo(project / "pipe")
    assert "not a regular file" in await agent.refusal("read_file", path="pipe")
    assert "not a regular file" in await agent.refusal("search", pattern="a", path="pipe")
    assert "not a regular file" in await agent.refusal("write_file", path="pipe", content="a")
    assert await agent.text("search", pattern="a") == "No matches."
    assert "not a regular" in await agent.but(access="full").refusal("read_file", path=os.devnull)
    assert "use list_files" in await agent.refusal("read_file", path=".")
    assert "No such file" in await agent.refusal("read_file", path="missing")
    assert "NUL" in await agent.refusal("read_file", path="a\0")
    assert "unknown field `offset`" in await agent.refusal("read_file", path="a", offset=3)


async def test_instructions_come_from_agents_md_else_claude_md(agent, put):
    assert await project_instructions(agent.context) == ("", [])
    put("CLAUDE.md", "second")
    assert await project_instructions(agent.context) == ("second", [])
    put("AGENTS.md", "first\n" * 10_000)
    text, _ = await project_instructions(agent.context)
    assert text.startswith("first\n") and len(text) < OUTPUT_BYTES_MAX + 100


async def test_instructions_are_not_read_through_a_link_out(agent, home, project):
    (project / "AGENTS.md").symlink_to(home / ".netrc")
    text, (problem,) = await project_instructions(agent.context)
    assert (text, "leads outside" in problem) == ("", True)
