"""What an Ollama server has installed, and the context size that it really serves.

Ollama drops the oldest messages of a prompt that is too long, and says nothing. It picks a
model's context size when it loads the model, so only a loaded model's size can be known.
"""

import contextlib

import msgspec
import trio
from msgspec import Struct

from outlay_protocol.errors import Refusal
from outlayd.providers.connections import Broken, Connections, NotSent, target
from outlayd.providers.endpoints import Endpoint
from outlayd.providers.pricing.prices import Price

CONTEXT_TOKENS_LEAST = 4096  # its default on a small machine
LIST_TIMEOUT_S = 2  # most who wait for it have no Ollama
ASK_TIMEOUT_S = 15
LOAD_TIMEOUT_S = 120
_ANSWER_BYTES_MAX = 1 << 22


class _Entry(Struct):
    name: str
    context_length: int = 0
    remote_host: str = ""  # set for a model that runs in Ollama's cloud


class _Listing(Struct):
    models: list[_Entry] | None


class _Unreachable(Exception):
    pass


async def installed(endpoint: Endpoint) -> dict[str, tuple[Price | None, int | None]]:
    """Each model's price, and its context size if it is loaded. Empty if Ollama is not running."""
    try:
        with trio.fail_after(LIST_TIMEOUT_S):
            entries = await _list(endpoint, "tags") or {}
            loaded = entries and await _list(endpoint, "ps")
    except (_Unreachable, trio.TooSlowError):
        return {}
    sizes = {name: entry.context_length for name, entry in (loaded or {}).items()}
    return {
        entry.name.removesuffix(":latest"): (_price(endpoint, entry), sizes.get(name) or None)
        for name, entry in entries.items()
    }


async def serve(endpoint: Endpoint, model_id: str) -> tuple[Price | None, int | None]:
    """A model's price and context size, loading it if need be."""
    name = _canonical(model_id)
    try:
        entries = await _list(endpoint, "tags")
    except _Unreachable:
        raise Refusal(
            "no_model",
            f"Ollama does not answer at {endpoint.base_url}: start it with `ollama serve`, "
            "or set OLLAMA_HOST",
        ) from None
    if entries is None:  # a gateway that passes on only the OpenAI-compatible paths
        return _price(endpoint, _Entry(model_id)), None
    if name not in entries:
        have = ", ".join(entry.name for entry in entries.values()) or "none"
        raise Refusal(
            "no_model", f"Ollama has no {model_id}: run `ollama pull {model_id}`. It has: {have}"
        )
    price = _price(endpoint, entries[name])
    if price is None:
        return None, None  # the cloud serves the whole context, and refuses what does not fit
    try:
        loaded = await _list(endpoint, "ps") or {}
        if name not in loaded:
            # A request without a prompt loads the model and generates nothing.
            await _ask(endpoint, "generate", msgspec.json.encode({"model": model_id}))
            loaded = await _list(endpoint, "ps") or {}
    except _Unreachable:
        loaded = {}
    return price, max(loaded.get(name, entries[name]).context_length, 0) or CONTEXT_TOKENS_LEAST


def _canonical(name: str) -> str:
    return (name if ":" in name.rpartition("/")[2] else f"{name}:latest").lower()


def _price(endpoint: Endpoint, entry: _Entry) -> Price | None:
    hosted = entry.name.endswith((":cloud", "-cloud")) or "//ollama.com/" in endpoint.base_url
    return None if hosted or entry.remote_host else Price.flat(0, 0)


async def _list(endpoint: Endpoint, what: str) -> dict[str, _Entry] | None:
    try:
        listing = msgspec.json.decode(await _ask(endpoint, what), type=_Listing)
    except (ValueError, RecursionError):
        return None
    return {_canonical(entry.name): entry for entry in listing.models or ()}


async def _ask(endpoint: Endpoint, what: str, body: bytes | None = None) -> bytes:
    url = f"{endpoint.base_url.removesuffix('/v1')}/api/{what}"
    timeout_s = ASK_TIMEOUT_S if body is None else LOAD_TIMEOUT_S
    try:
        with contextlib.closing(Connections()) as connections:
            to = target(url, endpoint.credentials)
            async with connections.request(to, body, timeout_s) as response:
                return await response.read_up_to(_ANSWER_BYTES_MAX)
    except (trio.TooSlowError, NotSent, Broken):
        raise _Unreachable from None
