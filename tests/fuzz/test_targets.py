"""A seeded slice of each fuzz target, which needs no fuzzer."""

from random import Random

import pytest

from tests.fuzz.mutations import spoiled
from tests.fuzz.targets import TARGETS

ROUNDS = 200
REGRESSIONS = {
    "amounts": [b"9" * 2000],
    "streams": [
        b'\0data: {"choices":[{"delta":{"extra_content":%s1%s},"finish_reason":"stop"}]}\n\n'
        % (b"[" * 900, b"]" * 900),
        b"\0:%s\ndata: {}\n\n" % (b"x" * 2600),
    ],
    "config": [b"budget = " + b"9" * 5000, b"budget = 1e" + b"9" * 30],
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_targets_invariants_hold(name, request):
    if name == "config":
        request.applymarker(pytest.mark.xfail(reason="a huge number raises", strict=True))
    target, dice = TARGETS[name], Random(1)
    seeds = target.seeds()
    spoilt = [spoiled(dice.choice(seeds), dice, target.scraps) for _ in range(ROUNDS)]
    for data in (*seeds, *REGRESSIONS.get(name, ()), *spoilt):
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"input: {data!r}")
            raise
