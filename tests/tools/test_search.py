import os
import sys

import pytest
import trio

from outlayd.tools.base import OUTPUT_BYTES_MAX, ToolError

FILES = [".github/ci.yml", "a.py", "app/[id]/é (1).ts", "src/b.py", "src/deep/c.py", "src/d.md"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*", FILES),
        ("**/*", FILES),
        (".", FILES),
        ("*.py", ["a.py", "src/b.py", "src/deep/c.py"]),
        ("src/*.py", ["src/b.py"]),
        ("./src/**/*.py", ["src/b.py", "src/deep/c.py"]),
        ("src/deep/", ["src/deep/c.py"]),
        ("*.{md,yml}", [".github/ci.yml", "src/d.md"]),
        ("[!ab].py", ["src/deep/c.py"]),
        ("app/[id]/? (1).ts", ["app/[id]/é (1).ts"]),
        ("!src", [".github/ci.yml", "a.py", "app/[id]/é (1).ts"]),
    ],
)
async def test_globs(agent, put, pattern, expected):
    for name in FILES:
        put(name)
    assert (await agent.text("list_files", pattern=pattern)).split("\n") == sorted(expected)


@pytest.mark.parametrize("in_git", [True, False])
async def test_ignore_files_hold_whatever_the_glob_or_path(agent, put, in_git):
    if in_git:
        put(".git/x.py", "needle")
    put(".gitignore", "build/\nsrc/made.py\n")
    for name in ("build/x.py", "src/made.py", "src/kept.py"):
        put(name, "needle\n")
    for scope in ({}, {"path": "src"}):
        assert await agent.text("list_files", pattern="*.py", **scope) == "src/kept.py"
        found = await agent.text("search", pattern="needle", glob="**/*", **scope)
        assert found == "src/kept.py\n1:needle"


async def test_an_ignore_file_above_a_repository_does_not_apply(agent, home, put):
    (home / ".gitignore").write_text("*\n")
    put(".git/HEAD")
    put("a.py")
    assert await agent.text("list_files", pattern="*") == "a.py"


async def test_search_reads_files_as_people_have_them(agent, put):
    put("binary", b"\0needle\n")
    put("bom", "\ufeffneedle")
    put("crlf", "hay\r\nneedle\r\n")
    put("latin", b"caf\xe9\nneedle\n")
    put("utf16", "needle\n".encode("utf-16"))
    found = await agent.text("search", pattern="^needle$")
    assert found == "bom\n1:needle\ncrlf\n2:needle\nlatin\n2:needle\nutf16\n1:needle"


async def test_a_huge_line_is_cut(agent, put):
    put("min.js", "needle" + "x" * 1_000_000)
    found = await agent.text("search", pattern="needle")
    assert found.startswith("min.js\n1:needlexxx") and len(found) < 400


async def test_a_cut_result_says_so_and_starts_at_the_start(agent, put):
    for n in range(1100):
        put(f"d{n % 7}/{n:04}", "needle in a line\n" * 3)
    listed = (await agent.text("list_files", pattern="*")).split("\n")
    assert listed[:-1] == sorted(f"d{n % 7}/{n:04}" for n in range(1100))[:1000]
    assert "1000 of 1100" in listed[-1]
    found = await agent.text("search", pattern="needle")
    assert found.startswith("d0/0000\n1:needle") and "Files that match: 1100" in found
    assert len(found) < OUTPUT_BYTES_MAX + 100
    assert found == await agent.text("search", pattern="needle")


async def test_one_file_full_of_matches_is_cut(agent, put):
    put("log", "needle\n" * 200_000)
    found = await agent.text("search", pattern="needle", path="log")
    assert "[Cut" in found and len(found) < OUTPUT_BYTES_MAX + 100


async def test_model_text_is_never_an_option(agent, put):
    put("--version", "--help\n")
    put("-", "--help\n")
    assert await agent.text("search", pattern="--help") == "-\n1:--help\n--version\n1:--help"
    assert await agent.text("list_files", pattern="--version") == "--version"
    for name in ("-", "--version"):
        assert await agent.text("search", pattern="help", path=name) == f"{name}\n1:--help"


async def test_the_users_ripgrep_config_and_path_play_no_part(agent, home, put, monkeypatch):
    (home / "rgrc").write_text("--ignore-case\n")
    environment = {"RIPGREP_CONFIG_PATH": str(home / "rgrc"), "PATH": ""}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    put("f", "NEEDLE")
    assert (
        await agent.but(environment=environment).text("search", pattern="needle") == "No matches."
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
async def test_a_name_that_is_not_utf8(agent, put):
    put(os.fsdecode(b"caf\xe9.txt"), "needle\n")
    assert (await agent.text("list_files", pattern="*.txt")).startswith("caf\\")
    assert (await agent.text("search", pattern="needle")).endswith(".txt\n1:needle")


async def test_bad_patterns_are_explained(agent, put):
    put("f", "x")
    assert "unclosed group" in await agent.refusal("search", pattern="f(")
    assert "without its }" in await agent.refusal("list_files", pattern="*.{a")
    assert "invalid character class" in await agent.refusal("list_files", pattern="[z-a]")
    assert "NUL" in await agent.refusal("search", pattern="\0")
    assert "No such file" in await agent.refusal("search", pattern="x", path="missing")


async def test_a_search_that_is_stuck_ends(agent, project, monkeypatch):
    monkeypatch.setattr("outlayd.tools.search.TIMEOUT_S", 0.2)
    os.mkfifo(project / ".ignore")
    with trio.fail_after(10):
        assert "Gave up" in await agent.refusal("search", pattern="x")


async def test_a_search_says_so_when_only_the_number_of_files_cut_it(agent, put):
    for n in range(1001):
        put(f"{n:04}", "x\n")
    found = await agent.text("search", pattern="x")
    assert found.endswith(
        "0999\n1:x\n[Cut. Files that match: 1001. Narrow the pattern, path or glob]"
    )


async def test_a_pattern_of_two_lines_is_not_sent_to_an_option_that_the_tool_lacks(agent, put):
    put("a.py")
    with pytest.raises(ToolError, match=r"Search for one line\.$"):
        await agent.call("search", pattern="a\\nb")
