"""`make schema`: write a new revision's schema, its digest and the reference page."""

import inspect
import json
import re
import sys
from pathlib import Path

from outlay_protocol import commands, events, framing, status
from outlay_protocol.schema import generate, schema_id

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/protocol-reference.md"
OPENING = """\
# Protocol reference

Generated from the command table by `make schema`. This is protocol {}, revision {}.
[The protocol](protocol.md) says how the parts fit together. Every command may carry an `id`, and
every one that is not read-only a `key`.
"""


def schema_path(revision):
    return ROOT / f"schema/revision-{revision}.json"


def frozen(revision):
    return json.loads(schema_path(revision).read_text())


def reference():
    schema = generate()
    parts = [OPENING.format(commands.PROTOCOL, commands.REVISION), "## Commands\n"]
    described = set()

    def describe(kind, heading, *facts):
        described.add(kind.__name__)
        about = inspect.cleandoc(kind.__dict__.get("__doc__") or "")
        definition = schema["$defs"][kind.__name__]
        skipped = ("type", "id", "key") if issubclass(kind, commands.Command) else ("type",)
        rows = [
            f"| `{name}` | {_type(field)} | {_default(name, field, definition)} |"
            for name, field in definition["properties"].items()
            if name not in skipped
        ]
        table = rows and "\n".join(["| Field | Type | If left out |", "|---|---|---|", *rows])
        parts.extend(f"{part}\n" for part in (f"### {heading}", about, *facts, table) if part)

    for tag, kind in commands.command_table().items():
        row = schema["x-commands"][tag]
        facts = f"Result: {_type(row['result'])}. Since revision {row['since']}."
        describe(kind, f"`{tag}`", facts + " Read-only." * row["read_only"])
    for heading, kinds in (
        ("Lines", framing.DaemonLine.__args__),
        ("Events", events.event_types()),
    ):
        parts.append(f"## {heading}\n")
        for kind in kinds:
            describe(kind, f"`{kind.__struct_config__.tag}`")
    parts.append("## Types\n")
    for name in sorted(schema["$defs"].keys() - described):
        describe(getattr(status, name, None) or getattr(commands, name), name)
    return "\n".join(parts)


def _type(field):
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in field:
        return " or ".join(map(_type, field["anyOf"]))
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if inner := field.get("items") or field.get("additionalProperties"):
        return f"{'list' if 'items' in field else 'map'} of {_type(inner)}"
    return field.get("type", "any")


def _default(name, field, definition):
    default = f"`{json.dumps(field['default'])}`" if "default" in field else "absent"
    since = f" (since revision {field['x-since']})" if "x-since" in field else ""
    return ("required" if name in definition["required"] else default) + since


def main():
    schema, path = generate(), schema_path(commands.REVISION)
    if path.exists() and frozen(commands.REVISION) != schema:
        sys.exit(f"{path.name} is frozen and the types have changed: raise REVISION in commands.py")
    path.write_text(json.dumps(schema, indent=1) + "\n")
    table = Path(commands.__file__)
    table.write_text(re.sub('(?<=SCHEMA_ID = ")[^"]*', schema_id(schema), table.read_text()))
    REFERENCE.write_text(reference())


if __name__ == "__main__":
    main()
