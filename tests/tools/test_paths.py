import pytest

from outlayd.tools import paths
from outlayd.workspace.paths import open_regular


def calls(path):
    return [
        ("read_file", {"path": path}),
        ("search", {"path": path, "pattern": "."}),
        ("list_files", {"path": path, "pattern": "*"}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old": "e", "new": "x"}),
    ]


@pytest.mark.parametrize("path", ["../notes", "~/notes", "link", "up/notes", "../project2/notes"])
async def test_no_path_leads_outside(agent, home, project, path):
    (home / "notes").write_text("mine")
    (project / "link").symlink_to(home / "notes")
    (project / "up").symlink_to(home)
    for tool, arguments in calls(path):
        assert "outside" in await agent.refusal(tool, **arguments)
    assert await agent.text("search", pattern="mine") == "No matches."


async def test_a_loop_of_links_does_not_hide_a_link_out(agent, home, project):
    (home / "notes").write_text("mine")
    (project / "loop").symlink_to("loop")
    (project / "up").symlink_to(home)
    for path in ("loop/../up", "loop/../up/notes", "loop/../up/new"):
        for tool, arguments in calls(path):
            assert "mine" not in await agent.refusal(tool, **arguments)
    assert not (home / "new").exists()


async def test_a_link_put_in_after_the_check_is_not_followed(agent, home, project):
    real = paths.resolve(agent.context, "sub/.netrc")
    (project / "sub").symlink_to(home)
    with pytest.raises(OSError):
        open_regular(real)


async def test_full_access_reaches_outside(agent, home):
    (home / "notes").write_text("mine")
    agent = agent.but(access="full")
    assert await agent.text("read_file", path="../notes") == "mine"
    assert await agent.text("search", pattern="mine", path="..") == f"{home}/notes\n1:mine"


@pytest.mark.parametrize("access", ["ask", "workspace", "full"])
async def test_outlays_own_files_are_hidden_even_inside_the_directory(agent, home, access):
    agent = agent.but(directory=home, access=access)
    (home / "link").symlink_to(home / "apps/outlay")
    for path in (
        "apps/outlay/state",
        "apps/outlay/config.toml",
        "apps/outlay/state/new",
        "link/config.toml",
    ):
        for tool, arguments in calls(path):
            assert "private" in await agent.refusal(tool, **arguments)
    assert await agent.text("list_files", pattern="*.toml") == "No files match."
    assert await agent.text("search", pattern="secret", path="apps") == "No matches."


async def test_credentials_are_hidden_when_the_directory_is_home(agent, home):
    agent = agent.but(directory=home)
    assert "private" in await agent.refusal("read_file", path=".ssh/id_test")
    assert await agent.text("search", pattern="secret") == "No matches."


async def test_the_daemons_environment_is_not_a_file_to_read(agent):
    assert "private" in await agent.but(access="full").refusal("read_file", path="/proc/self/comm")
