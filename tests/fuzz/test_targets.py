"""A seeded slice of each fuzz target, which needs no fuzzer."""

from pathlib import Path
from random import Random

import pytest

from outlay_protocol.errors import Refusal
from outlayd.schedules.cron import Cron
from tests.fuzz.mutations import spoiled
from tests.fuzz.targets import TARGETS

ROUNDS = 1000
TOKYO = Path("/usr/share/zoneinfo/Asia/Tokyo")
HARD_TO_FIND = {
    "amounts": [b"9" * 2000],
    "streams": [
        b'\0data: {"choices":[{"delta":{"extra_content":%s1%s},"finish_reason":"stop"}]}\n\n'
        % (b"[" * 900, b"]" * 900),
        b'\0data: {"choices":[{"finish_reason":"stop"}],'
        b'"usage":{"prompt_tokens":1.5,"completion_tokens":-1}}\n\n',
        b"\0:%s\ndata: {}\n\n" % (b"x" * 2600),
    ],
    "config": [b"budget = " + b"9" * 5000, b"budget = 1e" + b"9" * 30],
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_targets_invariants_hold(name):
    target, dice = TARGETS[name], Random(1)
    seeds = target.seeds()
    spoilt = [spoiled(dice.choice(seeds), dice, target.scraps) for _ in range(ROUNDS)]
    for data in (*seeds, *HARD_TO_FIND.get(name, ()), *spoilt):
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"input: {data!r}")
            raise


def test_a_zone_file_that_is_cut_at_any_byte_is_refused(tmp_path):
    if not TOKYO.exists():
        pytest.skip("the system has no time zone data")
    whole, path = TOKYO.read_bytes(), tmp_path / "zone"
    for end in range(len(whole)):
        path.write_bytes(whole[:end])
        with pytest.raises(Refusal, match="not a zone"):
            Cron("@daily", str(path))
    path.write_bytes(whole)
    assert next(Cron("@daily", str(path)).after(0)) == 15 * 3600
