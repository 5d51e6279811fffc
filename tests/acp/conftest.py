import pytest
import trio.testing
from msgspec.structs import replace

from outlay.acp import rpc
from outlay.acp.agent import serve
from outlay_protocol.commands import StartRun
from tests.acp.editor import Editor


@pytest.fixture
async def connect(world, nursery, monkeypatch):
    """Makes an editor, with an agent of its own in the test's loop."""
    monkeypatch.setattr(rpc, "LAST_ANSWERS_S", 0.01)

    def connect(prompts=None, **limits):
        ours, theirs = trio.testing.memory_stream_pair()
        editor, template = Editor(ours, world.work), StartRun(prompt="", access="ask")
        template = replace(template, **prompts or {})
        editor.left = trio.Event()

        async def agent():
            async with world.new_client() as client:
                await serve(theirs, theirs, client, limits, template)
            editor.left.set()

        nursery.start_soon(agent)
        nursery.start_soon(editor.listen)
        return editor

    return connect


@pytest.fixture
async def editor(connect):
    editor = connect()
    await editor.new()
    return editor
