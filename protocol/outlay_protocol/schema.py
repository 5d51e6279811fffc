"""The protocol's JSON Schema, generated from its types."""

import hashlib
from typing import Any, get_args

import msgspec

from outlay_protocol.commands import PROTOCOL, REVISION, Query, command_table, result_type
from outlay_protocol.events import event_types
from outlay_protocol.framing import DaemonLine


def generate() -> dict[str, Any]:
    commands = command_table()
    events = event_types()
    lines = get_args(DaemonLine)
    kinds = [*commands.values(), *map(result_type, commands.values()), *events, *lines]
    references, definitions = msgspec.json.schema_components(kinds)
    reference = dict(zip(kinds, references, strict=True))
    for definition in definitions.values():
        definition.pop("description", None)  # so that rewording one is not a new revision
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of the Outlay protocol",
        "x-protocol": PROTOCOL,
        "x-revision": REVISION,
        "anyOf": [reference[kind] for kind in (*commands.values(), *lines)],
        "x-commands": {
            tag: {
                "request": reference[kind],
                "result": reference[result_type(kind)],
                "since": kind.since,
                "read_only": issubclass(kind, Query),
            }
            for tag, kind in commands.items()
        },
        "x-events": {kind.__struct_config__.tag: reference[kind] for kind in events},
        "$defs": definitions,
    }


def schema_id(schema: dict[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(schema, order="sorted")).hexdigest()[:16]
