"""Draws docs/chat.svg from a scripted model: `python -m tests.tui.picture docs/chat.svg`."""

import asyncio
import re
import sys
import tempfile
from pathlib import Path

import trio

from tests.providers.support import refusing_address
from tests.support.provider import Provider, call, say, use
from tests.support.world import PRICE, World
from tests.tui.rig import Rig

PROMPT = "Fix the retry bug, then check each service for it"
SERVICES = {"Check billing": 2, "Check search": 3, "Check uploads": 30, "Check mail": 30}
CODE = "def retry(send):\n    for attempt in range(5):\n        sleep(1)\n"


def script(turn):
    if turn.task in SERVICES:
        if turn.step == SERVICES[turn.task]:
            return say("It calls the shared retry(), so the fix covers it.")
        words = f"{turn.step} files read, with no loop of its own so far."
        return use(call("read_file", path=f"f{turn.step}.txt"), text=words)
    if turn.step == 0:
        return use(call("read_file", path="retry.py"))
    if turn.step == 1:
        edit = call("edit_file", path="retry.py", old="sleep(1)", new="sleep(2**attempt)")
        return use(edit, text="`retry()` waits **one second** every time. It should back off.")
    briefs = [call("delegate", brief=brief) for brief in SERVICES]
    briefs[0] = call("delegate", brief="Check billing", token_budget=50_000)
    return use(*briefs, text="Now the four services, in parallel.")


async def draw(rig):
    job = {"budget": {"tokens": "150k"}, "model": "local/simulated", "access": "workspace"}
    async with rig.chat(size=(124, 41), **job) as seat:
        await seat.send(PROMPT)
        await seat.until(lambda: seat.chat.status.state == "paused")
        await seat.reads_card()
        await seat.press("shift+tab")
        await seat.pilot.pause(0.3)
        svg = seat.app.export_screenshot(title="outlay, on a simulated model", simplify=True)
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code", '"DejaVu Sans Mono", Menlo, Consolas')
    svg = svg.replace("font-size: 20px", "font-size: 20.27px")  # so that a cell is 12.2 wide
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(r"\s*\n\s*", "\n", svg)


async def main(path):
    with tempfile.TemporaryDirectory(prefix="outlay-") as folder, refusing_address() as nowhere:
        async with trio.open_nursery() as nursery:
            world = World(Path(folder).resolve(), await Provider().start(nursery), nursery, nowhere)
            world.configure(tables=f'[models."local/simulated"]\n{PRICE}\ncontext_tokens = 200_000')
            world.provider.script = script
            (world.work / "retry.py").write_text(CODE)
            await world.start()
            path.write_text(await trio.to_thread.run_sync(asyncio.run, draw(Rig(world))))
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, Path(sys.argv[1]))
