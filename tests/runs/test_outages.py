"""What a person is told when the provider fails, and how long a tree keeps trying."""

import pytest

from outlay_protocol import commands, events
from outlayd.metering import retries
from tests.support.provider import delegate, say


def failing(turn, status=500, headers=None):
    return turn.exchange.respond(status, {"error": {"message": "on fire"}}, headers)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_S", 0.0001)


async def inbox(world):
    return [(item.kind, item.text) for item in (await world.call(commands.GetInbox())).items]


async def test_an_outage_that_uses_up_the_budget_is_a_failure_and_no_answer(quick, world):
    world.provider.script = failing
    status = await world.run(tokens="30k", on_exhausted="finish", attended=False)
    assert (status.state, status.error_code) == ("failed", "provider")
    assert "on fire" in status.error and "30k tokens ran out" in status.error
    assert sum(note.startswith("Finished without") for note in status.notes) == 1
    assert await inbox(world) == [("failed", status.error)]


async def test_a_pause_that_an_outage_caused_says_so(quick, world):
    world.provider.script = failing
    status = await world.run(tokens="30k")
    await world.restart()
    ((kind, text),) = await inbox(world)
    assert (kind, "on fire" in text, "on fire" in status.notes[0]) == ("pause", True, True)


async def test_the_number_of_tries_that_is_shown_is_the_number_made(quick, world):
    world.provider.script = failing
    told = await world.events(await world.run(), events.Retrying)
    assert {event.attempts_max for event in told} == {len(world.provider.turns)}


async def test_helpers_that_failed_unseen_reach_the_inbox(quick, world):
    def script(turn):
        if turn.task == "part":
            return failing(turn)
        return say("nothing") if turn.step else delegate("part", "part")

    world.provider.script = script
    assert (await world.run(attended=False)).state == "done"
    ((kind, text),) = await inbox(world)
    assert (kind, text[:18], "on fire" in text) == ("scaled_down", "Failed helpers: 2.", True)


@pytest.mark.parametrize(
    ("code", "options", "gap_s"),
    [
        (500, {}, 2),
        (503, {"attended": False}, 8),
        (500, {"attended": False}, 32),
        (500, {"attended": False, "stop_on_disconnect": True}, 2),
    ],
)
async def test_tries_are_further_apart_where_they_cost_or_nobody_waits(
    wall_clock, world, code, options, gap_s
):
    world.provider.script = lambda turn: failing(turn, code)
    status = await world.begin(**options)
    await world.until(status, lambda now: now.runs[0].waiting_for == "retry")
    first = (await world.events(status, events.Retrying))[0]
    assert gap_s * 0.75 <= first.at - wall_clock.now() <= gap_s


async def test_a_wait_that_is_too_long_to_obey_is_named(world):
    world.provider.script = lambda turn: failing(turn, 429, {"retry-after": 7200})
    assert "asks for a wait of 2h" in (await world.run()).error
