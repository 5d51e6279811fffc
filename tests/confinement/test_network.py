"""Commands reach what `allow_hosts` or the person allows, and nothing else."""

from pathlib import Path

import pytest
import trio

from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.sites import Site
from tests.confinement.support import shell
from tests.providers.server import Server

pytestmark = pytest.mark.usefixtures("needs_sandbox")
CURL = "curl -sS --max-time 20"


@pytest.fixture
async def site(nursery):
    async def answer(exchange):
        server.heard.append(exchange)
        await exchange.respond(200, {"path": exchange.path, "sent": len(exchange.body)})

    server = await Server(answer).start(nursery)
    server.heard = []
    return server


async def test_an_allowed_local_port_has_its_usual_address_and_no_other_does(
    machine, site, nursery
):
    other = await Server(lambda exchange: exchange.respond(200, {})).start(nursery)
    machine.allow_hosts(f"localhost:{site.port}")
    raw = f"exec 3<>/dev/tcp/127.0.0.1/{site.port}; printf 'GET /raw HTTP/1.0\\r\\n\\r\\n' >&3"
    status = await machine.prompt(
        shell(f"{raw}; head -1 <&3"),
        shell(f"{CURL} localhost:{site.port}/curl"),
        shell(f"{CURL} localhost:{other.port} || {CURL} --noproxy '' localhost:{other.port}"),
        attended=False,
    )
    assert machine.results[0].startswith("HTTP/1.1 200")
    assert "/curl" in machine.results[1]
    assert f"barred localhost:{other.port}" in machine.results[2]
    await machine.prompt(shell(f"{CURL} localhost:{site.port}/again"), session=status.session)
    assert "/again" in machine.results[0]
    machine.allow_hosts()
    await machine.prompt(shell(f"{CURL} localhost:{site.port}"), session=status.session)
    assert "[Exit status 7]" in machine.results[0]


async def test_an_allowed_site_is_reached_and_another_is_not_even_looked_up(
    machine, site, looked_up
):
    machine.allow_hosts(f"*.packages.test:{site.port}")
    url = f"http://eu.packages.test:{site.port}"
    status = await machine.prompt(
        shell(
            f"head -c 3000000 /dev/zero | {CURL} --data-binary @- -H 'Host: other.test' {url}/up"
        ),
        shell(f"{CURL} --proxytunnel {url}/tunnel"),
        shell(f"{CURL} {url}/one http://other.test:{site.port}/two"),
        shell(f"{CURL} http://evilpackages.test:{site.port}; {CURL} https://eu.packages.test"),
        attended=False,
    )
    assert '"sent":3000000' in machine.results[0]
    assert [exchange.path for exchange in site.heard] == ["/up", "/tunnel", "/one"]
    assert site.heard[0].headers["host"] == f"eu.packages.test:{site.port}"
    assert "allow_hosts" in machine.results[2]
    assert set(looked_up) == {"eu.packages.test"}
    assert any("other.test" in note for note in status.notes)
    shell_tool = machine.world.provider.turns[0].exchange.body
    assert b"*.packages.test" in shell_tool and b"withheld" in shell_tool


@pytest.mark.parametrize("choice", ["allow", "deny"])
async def test_another_host_is_asked_about_once_by_name(machine, site, looked_up, choice):
    fetch = shell(f"{CURL} http://other.test:{site.port}/x", timeout_s=1)
    status = await machine.prompt(fetch, shell(f"{CURL} http://other.test:{site.port}/y"))
    assert status.approvals[0].summary == f"Let commands connect to other.test:{site.port}"
    assert looked_up == []
    await trio.sleep(1.1 if choice == "allow" else 0)  # the command's time stands still
    assert (await machine.answer(status, choice)).state == "done"
    assert [exchange.path for exchange in site.heard] == (["/x", "/y"] if choice == "allow" else [])


async def test_a_question_outlives_a_command_that_gives_up(machine, site, looked_up):
    url = f"http://other.test:{site.port}"
    giving_up = shell(f"curl -s {url}/x & until [ -e asked ]; do sleep 0.01; done; kill %1")
    status = await machine.prompt(giving_up, shell(f"{CURL} {url}/y"))
    (machine.work / "asked").touch()
    await trio.sleep(0.3)
    assert (await machine.world.status(status)).approvals == status.approvals
    await machine.answer(status, "allow")
    assert site.heard[-1].path == "/y"


async def test_the_persons_own_proxy_is_used_and_its_password_stays_outside(machine, site):
    machine.allow_hosts("packages.test")
    machine.variables |= {"http_proxy": f"http://me:pa55word@127.0.0.1:{site.port}"}
    machine.variables["no_proxy"] = "127.0.0.1"
    await machine.prompt(shell(f"{CURL} -v http://packages.test/x; env"))
    assert site.heard[0].path == "http://packages.test/x"
    assert site.heard[0].headers["proxy-authorization"] == "Basic bWU6cGE1NXdvcmQ="
    assert not machine.leaked("pa55word")


@pytest.mark.parametrize(
    ("text", "site"),
    [
        (" Example.COM. ", Site("example.com", None)),
        ("https://example.com/", Site("example.com", None)),
        ("bücher.example:8443", Site("xn--bcher-kva.example", 8443)),
        ("127.0.0.1:5432", Site("localhost", 5432)),
        ("[::1]:5432", Site("localhost", 5432)),
    ],
)
def test_a_host_is_read_as_people_write_it(text, site):
    assert config.parse(f"[sandbox]\nallow_hosts = ['{text}']", Path()).sandbox.sites == [site]


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ("allow_hosts = ['localhost']", "name the port"),
        ("allow_hosts = ['*']", "like example.com"),
        ("allow_hosts = ['a.com, b.com']", "like example.com"),
        ("allow_hosts = ['a.com:99999']", "out of range"),
        ("allow_hosts = ['https://me:secret@a.com/simple']", "only the host"),
        ("allow_hosts = 'a.com'", "array"),
        ("pass_env = ['TOKEN=secret']", "only a variable's name"),
        ("read = ['$HOME/data']", "~/data"),
        ("allow_host = []", "did you mean `allow_hosts`"),
    ],
)
def test_a_bad_setting_is_refused_with_the_cause(setting, says):
    with pytest.raises(Refusal) as refused:
        config.parse(f"[sandbox]\n{setting}", Path("config.toml"))
    assert says in refused.value.message and "sandbox" in refused.value.message
    assert "secret" not in refused.value.message
