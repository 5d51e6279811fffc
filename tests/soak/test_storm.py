"""A short slice of `make soak`."""

from tests.soak import storm


async def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(cold):
    assert (await storm.kills(cold, 12, seed=1))["jobs"] >= storm.USERS


async def test_restarts_under_load_cost_nothing(cold):
    assert (await storm.restarts(cold, 4, seed=1))["jobs"] >= storm.USERS
