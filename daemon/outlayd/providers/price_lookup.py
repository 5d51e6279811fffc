"""Asking the price table. It is read in a passing process, as it would add 15 MiB to the daemon."""

import sys
from collections.abc import Collection

import msgspec
import trio

from outlay_protocol.errors import Refusal
from outlayd.providers.prices import Price

Listing = tuple[str, str]  # the table's name for a provider, and a model
Facts = tuple[Price | None, int | None]  # a price and a context size

KNOWN_MAX = 1000
_known: dict[Listing, Facts] = {}  # a price has its future changes in it, so it does not go stale


async def facts_of(listings: Collection[Listing]) -> dict[Listing, Facts]:
    found = {listing: _known[listing] for listing in listings if listing in _known}
    if new := [listing for listing in listings if listing not in found]:
        done = await trio.run_process(
            [sys.executable, "-P", "-m", "outlayd.providers.price_table"],
            stdin=msgspec.json.encode(new),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            start_new_session=True,  # a Ctrl-C that is meant for the daemon must not fail it
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Refusal("internal", f"cannot read the price table: {said}")
        found |= zip(new, msgspec.json.decode(done.stdout, type=list[Facts]), strict=True)
        if len(_known) < KNOWN_MAX:
            _known.update(found)
    return found
