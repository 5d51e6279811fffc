"""How often clients get a live status."""

from types import SimpleNamespace

import pytest

from outlayd.events import Pace


def of(runs):
    return SimpleNamespace(runs=range(runs))


async def test_large_trees_share_a_fixed_cost_and_do_not_slow_a_small_one(mock_clock):
    pace = Pace()
    assert [pace.next_due(of(1000)) for _ in range(3)] == pytest.approx([0.5, 1, 1.5])
    assert pace.next_due(of(3)) == pytest.approx(0.1)
    mock_clock.jump(2)
    assert pace.next_due(of(1000)) == pytest.approx(2.5)
