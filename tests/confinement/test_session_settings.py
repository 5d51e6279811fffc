"""A session keeps its own settings, or waits, whatever happens to config or to the daemon."""

import pytest
import trio

from outlay_protocol import commands
from tests.confinement.support import shell
from tests.providers.server import Server
from tests.support.provider import say, use

OTHER_KEY = "sk-another-providers"


@pytest.mark.parametrize("access", ["full", "workspace"])
async def test_a_queued_prompt_has_its_settings_though_config_breaks(world, needs_sandbox, access):
    tables = "[providers.other]\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'OTHER'\n"
    world.configure(tables=f"{tables}[sandbox]\npass_env = ['MODE', 'OTHER']")
    broken = trio.Event()

    async def script(turn):
        await broken.wait()
        if turn.task == "first" or turn.step:
            return say("".join(turn.results) or "done")
        return use(shell("echo $MODE ${#OTHER}"))

    world.provider.script = script
    variables = world.environment | {"OTHER": OTHER_KEY, "MODE": "fast"}
    first = await world.begin("first")
    queued = await world.begin(session=first.session, access=access, environment=variables)
    world.home.config.write_text("not toml")
    broken.set()
    assert (await world.wait(queued)).answer.startswith("fast 0\n")


@pytest.fixture
async def proxies(nursery):
    """The session's and the daemon's. Each notes what it hears, and refuses it."""
    heard = []

    def named(name):
        async def refuse(exchange):
            heard.append(name)
            await exchange.respond(400, {"error": {"message": name}})

        return Server(refuse).start(nursery)

    return heard, await named("the session's"), await named("the daemon's")


@pytest.mark.parametrize("login", ["", "me:pa55word@", None])
async def test_after_a_restart_a_session_takes_its_own_route_or_waits(world, proxies, login):
    heard, own, daemons = proxies
    proxy = {} if login is None else {"http_proxy": f"http://{login}127.0.0.1:{own.port}"}
    status = await world.run(tokens=0, environment=world.environment | proxy)
    await world.crash()
    await world.start(http_proxy=daemons.url)
    world.client = world.new_client(http_proxy=daemons.url)
    await world.call(commands.ResumePause(pause=status.pause.id, choice="continue", tokens="99k"))
    if login:
        waiting = await world.until(status, lambda now: now.runs[0].waiting_for == "key")
        assert "http_proxy is needed again" in waiting.runs[0].detail
        world.client = world.new_client(**proxy)
    await world.wait(status)
    assert heard == ([] if login is None else ["the session's"])
    assert len(world.provider.turns) == (login is None)


async def test_a_passed_variable_is_taken_back_after_a_restart(world, needs_sandbox):
    world.configure(tables="[sandbox]\npass_env = ['MODE']")
    world.provider.script = lambda turn: (
        say(turn.results[0]) if turn.step else use(shell("echo $MODE"))
    )
    status = await world.run(
        tokens=0, access="workspace", environment=world.environment | {"MODE": "fast"}
    )
    await world.crash()
    await world.start(MODE="fast")
    assert (await world.resume(await world.wait(status), tokens="99k")).answer.startswith("fast\n")
