"""Seeded ways to cut up and spoil an input."""

import json
import re
from contextlib import suppress

ODD = [None, True, -1, 1.5, float("nan"), 10**40, "", "\ud800", "text", [], [[]], {}, {"type": []}]
SCRAPS = [
    *(b"\n", b"\r", b"\n\n", b"data: ", b"error: ", b"data: [DONE]\n\n"),
    *(b"\\ud800", b"\xff", b"[" * 2000, b'"'),
]


def split(data, dice):
    cuts = sorted(dice.choices(range(len(data) + 1), k=dice.randrange(40)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def mutated(value, dice):
    """The value, with one thing somewhere inside it replaced or removed."""
    if not (value and isinstance(value, dict | list)) or dice.random() < 0.1:
        return dice.choice(ODD)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(value[key], dice)
    return value


def damaged(data, dice, scraps=SCRAPS):
    for _ in range(dice.randrange(1, 4)):
        at, other = dice.choices(range(len(data) + 1), k=2)
        scrap = dice.choice([dice.randbytes(9), dice.choice(scraps), data[other:][:300], b""])
        data = data[:at] + scrap + data[at + dice.choice([0, 0, 1, 30]) :]
    return data


def spoiled(data, dice, scraps):
    """Changed bytes seldom stay JSON, so this mostly changes a value inside one line's object."""
    objects = list(re.finditer(rb"\{.*\}", data))
    if objects and dice.random() < 0.7:
        found = dice.choice(objects)
        with suppress(ValueError, RecursionError):
            other = json.dumps(mutated(json.loads(found[0]), dice)).encode()
            depth = dice.randrange(1, 1100)
            other = other.replace(b"[[]]", b"[" * depth + b"]" * depth, 1)
            return data[: found.start()] + other + data[found.end() :]
    return damaged(data, dice, scraps)
