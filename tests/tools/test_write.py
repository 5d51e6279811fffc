import os

import pytest
import trio

from outlayd.tools.base import OUTPUT_BYTES_MAX, ToolError


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\nb\nc", "b", "x\ny", "a\nx\ny\nc"),
        ("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "\nb", "\nx", "a\r\nx\r\n"),
        ("a\r\nb\r\n", "a\r", "x\r", "x\r\nb\r\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\rb\rc\r", "a\nb", "x\ny", "x\ry\rc\r"),
        ("a\nb\r\nc\n", "b", "x\ny", "a\nx\r\ny\r\nc\n"),
        ("a\nb\r\nc\n", "a\nb\r\nc", "x\ny\r\nz", "x\ny\r\nz\n"),
        ("a\r\nb\r\nc\n", "\nb", "\nx", "a\r\nx\r\nc\n"),
        ("a\r\nB\nc\r\n", "a\nB", "q\nB", "q\r\nB\nc\r\n"),
        ("\ufeffé\n\tb  \n\f", "é", "\\1", "\ufeff\\1\n\tb  \n\f"),
    ],
)
async def test_an_edit_changes_no_other_byte(agent, put, before, old, new, after):
    path = put("mes docs/été.txt", before)
    output = await agent.call("edit_file", path="mes docs/été.txt", old=old, new=new)
    assert path.read_bytes() == after.encode()
    assert output.changed == "mes docs/été.txt"


@pytest.mark.parametrize(
    ("content", "old", "cause"),
    [
        ("a b", "a c", "not in"),
        ("a b", "a  b", "only in spaces"),
        ("a \nb \n", "a\nb", "only in spaces"),
        ("a\nb\r\nc\n", "a\nb\nc", "only in line ends"),
        ("a\xa0b", "a b", "no-break spaces"),
        ("cafe\u0301", "caf\xe9", "accents"),
        ("a a", "a", "more than once"),
        ("aaa", "aa", "more than once"),
        ("a\nb\na\r\nb", "a\nb", "more than once"),
        ("a", "", "empty"),
        ("new", "new", "as it is"),
    ],
)
async def test_an_edit_needs_one_exact_match(agent, put, content, old, cause):
    path = put("f", content)
    assert cause in await agent.refusal("edit_file", path="f", old=old, new="new")
    assert path.read_bytes() == content.encode()


async def test_the_mode_and_a_link_to_the_file_are_kept(agent, project, put):
    path = put("run.sh", "a")
    path.chmod(0o750)
    (project / "link").symlink_to("run.sh")
    await agent.call("edit_file", path="link", old="a", new="b")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("b", 0o750)
    assert (project / "link").is_symlink()
    path.chmod(0o444)
    assert "read-only" in await agent.refusal("edit_file", path="link", old="b", new="c")


async def test_the_result_is_a_diff_with_true_line_numbers(agent, put):
    put("f", "".join(f"{n}\n" for n in range(1, 100_001)))
    output = await agent.call("edit_file", path="f", old="\n50000\n", new="\nhalf\n")
    hunk = "@@ -49998,5 +49998,5 @@\n 49998\n 49999\n-50000\n+half\n 50001\n 50002\n"
    assert output.text == output.diff == f"--- f\n+++ f\n{hunk}"


@pytest.mark.parametrize(
    ("content", "hunk"),
    [
        ("a\r\nb\r\nc\r\nold\r\n", "@@ -2,3 +2,3 @@\n b\n c\n-old\n+new\n"),
        ("a\rb\rc\rold\r", "@@ -2,3 +2,3 @@\n b\n c\n-old\n+new\n"),
        ("1%\r2%\r3%\nb\nc\nold\n", "@@ -2,3 +2,3 @@\n b\n c\n-old\n+new\n"),
        ("old\nb", "@@ -1,2 +1,2 @@\n-old\n+new\n b\n\\ No newline at end of file\n"),
    ],
)
async def test_a_diff_counts_lines_by_the_files_own_line_ends(agent, put, content, hunk):
    put("f", content)
    assert await agent.text("edit_file", path="f", old="old", new="new") == f"--- f\n+++ f\n{hunk}"


async def test_a_large_diff_is_cut(agent, put):
    put("f", "old\n" * 5000)
    await agent.call("read_file", path="f")
    output = await agent.call("write_file", path="f", content="new\n" * 50_000)
    assert "@@ -1,5000 +1,50000 @@" in output.text and "[Cut" in output.text
    assert len(output.text) < 2100 and len(output.diff) < OUTPUT_BYTES_MAX + 100


async def test_write_makes_folders_and_may_replace_its_own_file(agent, project):
    output = await agent.call("write_file", path="a/b/c.txt", content="one\n")
    assert output.text == "Created a/b/c.txt." and "+one" in output.diff
    await agent.call("write_file", path="a/b/c.txt", content="two\n")
    assert (project / "a/b/c.txt").read_text() == "two\n"
    assert os.listdir(project / "a/b") == ["c.txt"]
    assert "Not a directory" in await agent.refusal("write_file", path="a/b/c.txt/d", content="")


async def test_write_replaces_only_what_was_read_and_keeps_its_style(agent, put):
    path = put("f", "\ufeffa\r\n")
    assert "Read it" in await agent.refusal("write_file", path="f", content="x")
    await agent.call("edit_file", path="f", old="a", new="b")
    assert "Read it" in await agent.refusal("write_file", path="f", content="x")
    await agent.call("read_file", path="f")
    await agent.call("write_file", path="f", content="x\ny\n")
    assert path.read_bytes() == "\ufeffx\r\ny\r\n".encode()


async def test_a_file_that_changed_must_be_read_again(agent, put):
    path = put("f", "a 1")
    await agent.call("read_file", path="f")
    path.write_text("a 2")
    assert "has changed" in await agent.refusal("edit_file", path="f", old="a", new="b")
    assert "has changed" in await agent.refusal("write_file", path="f", content="b")
    await agent.call("read_file", path="f")
    os.utime(path, (0, 0))
    await agent.call("edit_file", path="f", old="a", new="b")
    await agent.call("edit_file", path="f", old="b", new="c")
    assert path.read_text() == "c 2"


@pytest.mark.parametrize(("read_first", "winners"), [(True, 1), (False, 12)])
async def test_parallel_edits_never_undo_each_other(agent, put, read_first, winners):
    path = put("f", "".join(f"<{n}>\n" for n in range(12)))
    helpers, done = [agent.but() for _ in range(12)], []

    async def edit(n):
        try:
            await helpers[n].call("edit_file", path="f", old=f"<{n}>", new="edited")
            done.append(n)
        except ToolError as error:
            assert "has changed" in str(error)

    for helper in helpers if read_first else ():
        await helper.call("read_file", path="f")
    async with trio.open_nursery() as nursery:
        for n in range(12):
            nursery.start_soon(edit, n)
    assert len(done) == path.read_text().count("edited") == winners


async def test_a_failed_write_leaves_the_file_and_no_draft(agent, project, put, monkeypatch):
    def full_disk(fd):
        raise OSError(28, "No space left on device")

    path = put("f", "a")
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space" in await agent.refusal("edit_file", path="f", old="a", new="b")
    assert path.read_text() == "a" and os.listdir(project) == ["f"]


@pytest.mark.parametrize("path", [".git/config", "hooks/pre-commit", "sub/.git/config", ".GIT/x"])
async def test_gits_own_files_are_written_only_with_full_access(agent, project, put, path):
    put("hooks/README")
    put(".git/HEAD")
    (project / ".git/hooks").symlink_to("../hooks")
    for access in ("ask", "workspace"):
        refusal = await agent.but(access=access).refusal("write_file", path=path, content="x")
        assert "read-only" in refusal
    await agent.but(access="full").call("write_file", path=path, content="x")
    assert (project / path).read_text() == "x"


async def test_a_file_that_was_read_in_part_can_be_edited_but_not_replaced(agent, put):
    path = put("f", "one\ntwo\nthree\n")
    await agent.call("read_file", path="f", end=1)
    await agent.call("edit_file", path="f", old="one", new="1")
    assert "only part" in await agent.refusal("write_file", path="f", content="1\n")
    await agent.call("read_file", path="f")
    await agent.call("read_file", path="f", end=1)
    await agent.call("write_file", path="f", content="all\n")
    assert path.read_text() == "all\n"
