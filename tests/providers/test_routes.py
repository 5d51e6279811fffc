"""Proxies and certificates."""

import shutil
import ssl
import subprocess

import pytest
import trio

from outlayd.providers.messages import Usage
from outlayd.routes import route_to
from tests.providers.server import Server
from tests.providers.support import KEY, USAGE, call, refusing_address, streaming


def certify(folder, subject):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
        f"-subj /CN=test -addext subjectAltName={subject} -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


def serving(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    return context


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


@pytest.fixture
def tls(certificate):
    return serving(certificate)


@pytest.fixture
async def secure(nursery, tls):
    return await Server(streaming(), tls).start(nursery)


def tunnel_to(server):
    async def pump(source, sink, scope):
        async for data in source:
            await sink.send_all(data)
        scope.cancel()

    async def handler(exchange):
        async with await trio.open_tcp_stream("127.0.0.1", server.port) as upstream:
            await exchange.stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pump, exchange.stream, upstream, nursery.cancel_scope)
                nursery.start_soon(pump, upstream, exchange.stream, nursery.cancel_scope)

    return handler


async def test_a_certificate_is_trusted_only_where_the_client_says_so(
    secure, transport, certificate, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # the daemon's own
    failure = await call(transport, secure.url)
    assert (failure.kind, failure.usage, secure.exchanges) == ("permanent", Usage(), [])
    assert "SSL_CERT_FILE" in failure.message
    for _ in range(2):
        assert (await call(transport, secure.url, SSL_CERT_FILE=str(certificate))).usage == USAGE
    assert secure.connections == 2


async def test_a_certificate_for_another_host_is_refused(secure, transport, tmp_path):
    certificate = certify(tmp_path, "DNS:other.test")
    secure.tls = serving(certificate)
    failure = await call(transport, secure.url, SSL_CERT_FILE=str(certificate))
    assert (failure.kind, secure.exchanges) == ("permanent", [])


async def test_a_certificate_file_may_be_named_from_the_clients_directory(
    secure, transport, certificate
):
    place = {"SSL_CERT_FILE": certificate.name, "PWD": str(certificate.parent)}
    assert (await call(transport, secure.url, **place)).usage == USAGE


async def test_a_missing_certificate_file_is_named(secure, transport, tmp_path):
    failure = await call(transport, secure.url, SSL_CERT_FILE=str(tmp_path / "gone.pem"))
    assert failure.kind == "permanent" and "gone.pem" in failure.message


async def test_plain_http_is_forwarded_by_the_proxy(server, transport):
    server.handler = streaming()
    with refusing_address() as address:
        proxy = f"me:secret@127.0.0.1:{server.port}"
        assert (await call(transport, f"http://{address}/v1", HTTP_PROXY=proxy)).usage == USAGE
    assert server.exchanges[0].path == f"http://{address}/v1/chat/completions"
    assert server.exchanges[0].headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"


@pytest.mark.parametrize("proxy_has_tls", [False, True])
async def test_https_is_tunnelled_and_each_side_sees_only_its_own_secret(
    nursery, secure, transport, certificate, tls, proxy_has_tls
):
    proxy = await Server(tunnel_to(secure), tls if proxy_has_tls else None).start(nursery)
    url = proxy.url.replace("//", "//me:secret@")
    reply = await call(transport, secure.url, https_proxy=url, SSL_CERT_FILE=str(certificate))
    assert reply.usage == USAGE
    (connect,) = proxy.exchanges
    assert (connect.method, connect.path) == ("CONNECT", f"127.0.0.1:{secure.port}")
    assert "proxy-authorization" in connect.headers and KEY not in str(connect.headers)
    assert "proxy-authorization" not in secure.exchanges[0].headers


@pytest.mark.parametrize(("status", "kind"), [(407, "permanent"), (502, "transient")])
async def test_a_proxy_that_refuses_the_tunnel_costs_nothing(
    server, secure, transport, status, kind
):
    server.handler = lambda exchange: exchange.respond(status, b"")
    failure = await call(transport, secure.url, HTTPS_PROXY=server.url)
    assert (failure.kind, failure.usage) == (kind, Usage())
    assert f"the proxy answered HTTP {status}" in failure.message


@pytest.mark.parametrize(
    "proxy", ["socks5://me:secret@127.0.0.1:1", "http://[", "http://127.0.0.1:x"]
)
async def test_a_proxy_that_cannot_be_used_is_not_gone_round(server, transport, proxy):
    failure = await call(transport, server.url, ALL_PROXY=proxy)
    assert (failure.kind, failure.usage, server.connections) == ("permanent", Usage(), 0)
    assert "proxy" in failure.message and "secret" not in failure.message


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("https://api.example.test", "", False),
        ("https://api.example.test", "*", True),
        ("https://api.example.test", "other, .Example.test", True),
        ("https://api.example.test", "*.example.test:443", True),
        ("https://api.example.test", "example.test:8443", False),
        ("https://badexample.test", "example.test", False),
        ("https://192.0.2.7:8080", "192.0.2.0/24", True),
        ("https://192.0.2.7:8080", "198.51.100.0/24", False),
        ("https://[::1]:8080", "::1", True),
        ("https://[::1]:8080", "[::1]:8080", True),
        ("https://api.example.test", "other *", True),
    ],
)
def test_no_proxy_names_what_is_reached_directly(url, no_proxy, direct):
    route = route_to(url, {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": no_proxy})
    assert route.proxy == (None if direct else "http://proxy.test")
