"""Schedules, agent definitions and the inbox, on a clock that the test sets."""

import json

import pytest
import trio

from outlay import BadRequest, NotFound, Refused
from outlay_protocol import commands
from tests.support.clock import at
from tests.support.provider import call, fan_out, say, use

UTC_FILE = b"TZif" + bytes(32) + b"\0\0\0\1\0\0\0\4" + bytes(6) + b"UTC\0"
AGENT = """
[agents.nightly]
model = "local/other"
instructions = "Work quietly."
tools = ["search"]
preset = "quick"
budget = "70k"
on_exhausted = "fail"
"""


async def add(world, cron, zone="UTC", **options):
    environment = world.environment | {"TZ": zone} | options.pop("environment", {})
    place = {"directory": str(world.work), "environment": environment}
    return await world.call(commands.AddSchedule(cron=cron, prompt="go", **place, **options))


async def firings_by(world, wall_clock, when):
    await wall_clock.set(when)
    with trio.fail_after(30):
        while any(
            one.next_at <= wall_clock.now() for one in world.tasks.scheduler._records.values()
        ):
            await trio.sleep(0.005)
    await world.daemon.store.commit()
    found = (await world.call(commands.ListSessions(limit=100))).sessions
    for one in found:
        if one.state == "running" and world.provider.in_flight == 0:
            await world.call(commands.Wait(session=one.session))
    return len(found)


async def inbox(world):
    return (await world.call(commands.GetInbox())).items


async def test_adding_gives_the_next_firings_and_the_most_that_a_day_can_cost(wall_clock, world):
    schedule = await add(world, "30 9,17 * * 1-5", "Europe/Paris", usd="0.25")
    assert schedule.next == [
        at(f"2027-03-0{time}+01") for time in ("1T09:30", "1T17:30", "2T09:30")
    ]
    assert (schedule.most_per_day.usd, schedule.most_per_day.tokens) == ("0.5", None)
    assert schedule.zone == "Europe/Paris"
    daily = (await add(world, "@hourly")).most_per_day
    assert (daily.usd, daily.tokens) == ("120", 240_000_000)


@pytest.mark.parametrize("cron", ["soon", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *"])
async def test_a_bad_expression_is_refused_with_the_form(world, cron):
    with pytest.raises(BadRequest, match="like '0 3"):
        await add(world, cron)


async def test_a_firing_happens_once_across_a_crash_and_missed_ones_merge(wall_clock, world):
    await add(world, "0 3 * * *")
    assert await firings_by(world, wall_clock, "2027-03-01T02:59Z") == 0
    assert await firings_by(world, wall_clock, "2027-03-01T03:00Z") == 1
    await world.restart()
    assert await firings_by(world, wall_clock, "2027-03-01T03:01Z") == 1
    await world.crash()
    await wall_clock.set("2027-03-09T12:00Z")
    await world.start()
    assert await firings_by(world, wall_clock, "2027-03-09T12:01Z") == 2
    assert await firings_by(world, wall_clock, "2027-03-10T03:00Z") == 3


async def test_an_overlap_is_skipped(wall_clock, world):
    await world.call(
        commands.AddSchedule(
            cron="* * * * *", directory=str(world.work), script="await ctx.sleep(1000)"
        )
    )
    for minute in (1, 2, 3):
        await wall_clock.set(f"2027-03-01T00:0{minute}Z")
    (schedule,) = (await world.call(commands.ListSchedules())).schedules
    assert (schedule.last_session, schedule.skipped) == ("s_1", 2)
    with pytest.raises(Refused, match="still working"):
        await world.call(commands.RunSchedule(schedule=schedule.id))


@pytest.mark.parametrize(
    ("day", "fires"), [("2027-03-28", "01:00Z"), ("2027-10-31", "00:30Z")], ids=["spring", "autumn"]
)
async def test_a_time_that_a_clock_change_skips_or_repeats_fires_once(
    wall_clock, world, day, fires
):
    await wall_clock.set(at(f"{day}T00:00Z") - 3600)
    await add(world, "30 2 * * *", "Europe/Paris")
    assert await firings_by(world, wall_clock, at(f"{day}T{fires}") - 1) == 0
    for quarter in range(12):
        assert await firings_by(world, wall_clock, at(f"{day}T{fires}") + quarter * 900) == 1


async def test_a_clock_set_back_repeats_nothing_and_one_set_right_starves_nothing(
    wall_clock, world
):
    await add(world, "0 3 * * *")
    assert await firings_by(world, wall_clock, "2027-03-01T03:00Z") == 1
    assert await firings_by(world, wall_clock, "2027-03-01T02:00Z") == 1
    assert await firings_by(world, wall_clock, "2027-03-01T03:00Z") == 1
    assert await firings_by(world, wall_clock, "2037-01-01T00:00Z") == 2
    assert await firings_by(world, wall_clock, "2027-03-01T04:00Z") == 2
    assert await firings_by(world, wall_clock, "2027-03-02T03:00Z") == 3


async def test_a_removed_schedule_stays_removed(wall_clock, world):
    schedule = await add(world, "@daily")
    await world.call(commands.RemoveSchedule(schedule=schedule.id))
    await world.restart()
    assert await firings_by(world, wall_clock, "2027-03-05T00:00Z") == 0
    with pytest.raises(NotFound):
        await world.call(commands.RunSchedule(schedule=schedule.id))


async def test_a_schedule_needs_a_key_that_the_daemon_can_get_by_itself(wall_clock, world):
    world.configure(provider='api_key_env = "LOCAL_KEY"')
    with pytest.raises(Refused, match="api_key_command"):
        await add(world, "@daily", environment={"LOCAL_KEY": "sk-of-the-shell"})
    world.configure(provider='api_key_command = "echo sk-of-the-command"')
    await add(world, "@daily", environment={"OTHER_SECRET": "tangerine"})
    await firings_by(world, wall_clock, "2027-03-02T00:00Z")
    assert world.provider.turns[0].exchange.headers["authorization"] == "Bearer sk-of-the-command"
    await world.crash()
    assert not any(b"tangerine" in path.read_bytes() for path in world.home.state.glob("*.db*"))


async def test_a_base_url_from_the_shell_must_also_be_in_config(wall_clock, world):
    world.configure(tables="[providers.deepseek]\napi_key_command = 'echo sk-of-the-command'")
    environment = {"DEEPSEEK_BASE_URL": world.provider.url}
    with pytest.raises(Refused, match=f'base_url = "{world.provider.url}"'):
        await add(world, "@daily", model="deepseek", environment=environment)


async def test_a_firing_that_hits_its_limit_finishes_alone_and_leaves_a_note(wall_clock, world):
    told = world.root / "told"
    world.configure(f"notify_command = 'cat >> {told}'")
    world.provider.script = fan_out(3, 39)
    await add(world, "@daily", tokens="60k")
    await wall_clock.set("2027-03-02T00:00Z")
    assert (await world.call(commands.Wait(session="s_1"))).scaled_down
    with trio.fail_after(30):
        while not (told.exists() and told.read_text().endswith("\n")):
            await trio.sleep(0.01)
    await world.restart()
    (item,) = await inbox(world)
    assert (item.kind, item.session) == ("scaled_down", "s_1")
    assert item.text == "Finished without helpers: the session budget of 60k tokens ran out."
    assert json.loads(told.read_text())["text"] == item.text
    await world.call(commands.DismissNotices(through=item.id))
    assert await inbox(world) == []


async def test_a_firing_that_cannot_start_leaves_a_note(wall_clock, world):
    await add(world, "@daily")
    world.configure("budgit = 5")
    assert await firings_by(world, wall_clock, "2027-03-02T00:00Z") == 0
    (item,) = await inbox(world)
    assert (item.kind, "budgit" in item.text) == ("not_started", True)


async def test_the_inbox_has_what_waits_across_sessions_for_as_long_as_it_waits(world):
    world.configure(provider='api_key_env = "LOCAL_KEY"')
    keyed = {"environment": {"LOCAL_KEY": "sk-0123456789"}}
    world.provider.script = lambda turn: use(call("write_file", path="a", content="a"))
    paused, keyless = await world.run(tokens=0, **keyed), await world.run(tokens=0, **keyed)
    await world.run(access="ask", **keyed)
    await world.run(tokens=0, on_exhausted="fail", **keyed)
    await world.run(tokens=0, on_exhausted="fail", attended=False, **keyed)
    await world.restart()
    await world.set_budget(keyless, tokens="off")
    await world.until(keyless, lambda now: now.runs[0].waiting_for == "key")
    assert [(item.kind, item.session) for item in await inbox(world)] == [
        ("pause", "s_1"),
        ("key", "s_2"),
        ("approval", "s_3"),
        ("failed", "s_5"),
    ]
    for status in (paused, keyless):
        await world.call(commands.Stop(session=status.session))
    assert [item.kind for item in await inbox(world)] == ["approval", "failed"]


async def test_an_agent_definition_lies_between_the_command_and_config(world):
    world.configure("budget = '20k'", tables=AGENT)
    world.provider.script = fan_out(6, 0)
    status = await world.run(agent="nightly")
    request, budget = world.provider.turns[0].request, status.budget
    assert (request.model, request.tools) == ("other", ["search", "budget", "delegate"])
    assert request.system.endswith("Work quietly.")
    assert (budget.session.limits.tokens, budget.session.source) == (70_000, "agent")
    assert (budget.preset, status.state) == ("quick", "failed")

    world.provider.script = lambda turn: say("ok")
    await world.run("more", session=status.session, tokens="off")
    assert world.provider.turns[-1].request.model == "other"
    status = await world.run(agent="nightly", tokens=0, on_exhausted="pause")
    assert status.state == "paused"


async def test_an_unknown_agent_or_tool_is_refused_with_the_known_ones(world):
    world.configure(tables=AGENT.replace("search", "serch"))
    with pytest.raises(BadRequest, match="it has nightly"):
        await world.begin(agent="daily")
    with pytest.raises(Refused, match=r"agents\.nightly\.tools.*'serch'.*search"):
        await world.begin(agent="nightly")


async def test_a_schedule_whose_zone_is_gone_does_not_kill_the_daemon(wall_clock, world):
    zone = world.root / "zone"
    zone.write_bytes(UTC_FILE)
    environment = world.environment | {"TZ": str(zone)}
    await world.call(
        commands.AddSchedule(
            cron="@hourly", directory=str(world.work), prompt="go", environment=environment
        )
    )
    await world.shut_down()
    zone.unlink()  # as when an upgrade of tzdata drops US/Pacific
    await wall_clock.set("2027-03-01T01:00Z")
    await world.start()
    with trio.fail_after(30):
        while not (items := await inbox(world)):
            await trio.sleep(0.01)
    assert "is not a zone" in items[0].text
    assert (await world.call(commands.ListSchedules())).schedules[0].next == []


async def test_a_script_that_cannot_be_parsed_is_refused_when_it_is_scheduled(world):
    with pytest.raises(BadRequest, match="line 1: SyntaxError"):
        await add(world, "@daily", script="x = (")


async def test_an_agents_budget_holds_in_a_session_that_was_created_first(world):
    world.configure(tables='[agents.frugal]\nbudget = "0tokens"')
    assert (await world.run(agent="frugal")).state == "paused"
    session = (await world.call(commands.CreateSession(directory=str(world.work)))).session
    status = await world.run(session=session, agent="frugal")
    assert (status.state, world.provider.turns) == ("paused", [])
