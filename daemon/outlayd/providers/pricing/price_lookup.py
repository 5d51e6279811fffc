"""Asking the price table.

It is read in a passing process, as it would add 15 MiB to the daemon. That takes longer than the
daemon takes to start, so its answers are kept in a file until the table or its reader changes.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio

from outlay_protocol.errors import Refusal
from outlayd import clock
from outlayd.providers.pricing.prices import DAY_S, Price
from outlayd.workspace import processes

Facts = tuple[Price | None, int | None]  # a price and a context size

KNOWN_MAX = 1000
# A price has its future changes in it. Asking again only drops rates that no longer apply.
KEPT_S = 30 * DAY_S


class _Memo(msgspec.Struct):
    edition: str
    known: dict[str, Facts] = {}


async def facts_of(listings: Collection[str], memo_path: Path) -> dict[str, Facts]:
    """A listing is the table's name for a provider, a slash, and a model."""
    if not listings:
        return {}
    memo = _recall(memo_path)
    if new := [listing for listing in listings if listing not in memo.known]:
        memo.known.update(zip(new, await _ask(new), strict=True))
        with suppress(OSError):
            memo_path.write_bytes(msgspec.json.encode(memo))
    return memo.known


def _recall(path: Path) -> _Memo:
    from importlib.metadata import version  # slow to import, and a configured price needs none

    reader = Path(__file__).with_name("price_table.py")
    edition = f"{version('genai-prices')} {reader.stat().st_mtime_ns} {clock.now() // KEPT_S:.0f}"
    with suppress(OSError, ValueError):
        memo = msgspec.json.decode(path.read_bytes(), type=_Memo)
        if memo.edition == edition and len(memo.known) < KNOWN_MAX:
            return memo
    return _Memo(edition)


async def _ask(listings: list[str]) -> list[Facts]:
    reader = processes.own_module("outlayd.providers.pricing.price_table")
    ask = partial(processes.complete, reader, stdin=msgspec.json.encode(listings), timeout_s=60)
    done = await trio.to_thread.run_sync(ask, abandon_on_cancel=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal("internal", f"cannot read the price table: {said}")
    return msgspec.json.decode(done.stdout, type=list[Facts])
