"""An editor's prompt: its blocks as one text, or as a command that the person typed."""

import re
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from msgspec import Struct

from outlay.display.transcript import fenced
from outlay.errors import usage

COMMANDS = {  # each one's description, and the hint for what may follow it
    "more": ("Answer a pause: raise the limit and go on", "amount, such as 200k or 2usd"),
    "finish": ("Answer a pause: finish without helpers", None),
    "stop": ("Stop the work, paused or not", None),
    "budget": ("Show or set the session's budget", "2usd, 400k, off, or helpers 600k"),
    "receipt": ("Show where the money went", None),
}


class Resource(Struct):
    uri: str
    text: str | None = None


class Text(Struct, tag="text"):
    text: str


class Link(Struct, tag="resource_link"):
    uri: str


class Embedded(Struct, tag="resource"):
    resource: Resource


class Image(Struct, tag="image"):
    pass


class Audio(Struct, tag="audio"):
    pass


Block = Text | Link | Embedded | Image | Audio


class Typed(NamedTuple):
    name: str
    argument: str


def command(blocks: list[Block]) -> Typed | None:
    """Only the opening text counts, so nothing that is attached can answer a pause."""
    first = blocks[0].text if blocks and isinstance(blocks[0], Text) else ""
    found = re.match(r"\s*/(\w+)(?:\s|$)", first)
    if not found or found[1] not in COMMANDS:
        return None
    typed = Typed(found[1], first[found.end() :].strip())
    if typed.argument and COMMANDS[typed.name][1] is None:
        raise usage(f"/{typed.name} takes nothing after it")
    return typed


def as_text(blocks: list[Block]) -> str:
    """A mention stays in its sentence. What is attached comes after all the words."""
    words = []
    attached = []
    for block in blocks:
        match block:
            case Text(text):
                words.append(text)
            case Link(uri):
                words.append(_place(uri))
            case Embedded(Resource(uri, str(body))):
                words.append(_place(uri))
                attached.append(f"Contents of {_place(uri)}:\n{fenced(body)}")
            case _:
                raise usage("Outlay takes only text: no image, audio or binary")
    spaced = (
        f" {word}" if before[-1:].strip() and word[:1].strip() else word
        for before, word in pairwise(["", *words])
    )
    return "\n\n".join(["".join(spaced), *attached])


def _place(uri: str) -> str:
    """A local file is named by its path, which is what the model's tools take."""
    local = re.match(r"file://(?:localhost)?(?=/)", uri)
    return unquote(uri[local.end() :]) if local else uri
