"""What the provider tests share."""

import contextlib
import socket
import tempfile
from pathlib import Path

import trio.testing
from msgspec import Raw

from outlay_protocol.paths import Home
from outlayd import config
from outlayd.providers import requests
from outlayd.providers.finder import Finder
from outlayd.providers.formats import FORMATS
from outlayd.providers.messages import Prefix, ToolCall, ToolSpec, Usage, UserMessage
from outlayd.providers.models import Model
from outlayd.workspace.trust import Trust
from tests.providers.wire import CHAT, Scripted, render

CONFIG_PATH = Path("config.toml")
_STATE = tempfile.TemporaryDirectory()  # shared, so that each price is looked up once
KEY = "sk-not-a-real-key"
SCHEMA = Raw(b'{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}')
PREFIX = Prefix("Be brief.", (ToolSpec("read_file", "Read a file.", SCHEMA),))
USAGE = Usage(uncached_input=70, cache_read=20, cache_write=10, output=30)
READ = ToolCall("call_read", "read_file", '{"path":"é.txt"}')
FULL = Scripted("Reading it ✓ now, all of it.", (READ,), USAGE, thinking="I should read the file.")


def model_of(api, **fields):
    return Model(**{"name": "local/m", "base_url": "http://127.0.0.1:1/v1", "api": api} | fields)


def assemble(model, chunks):
    """A stream's outcome, and the text that was shown on the way."""
    stream = FORMATS[model.api].stream(model, b"")
    shown = "".join(stream.feed(chunk) for chunk in chunks)
    return stream.outcome(), shown


def outcome_of(api, chunks):
    return assemble(model_of(api), chunks)[0]


def body_of(model, messages, cap=500, closing=False, prefix=PREFIX):
    items = [requests.encode(model, message) for message in messages]
    return requests.body(model, prefix, items, cap, closing)


def finder(toml="", path=CONFIG_PATH, **environment):
    return Finder(Home(path, Path(_STATE.name)), config.parse(toml, path), environment)


def trust_of(environment, path=CONFIG_PATH):
    return Trust(Home(path, Path(_STATE.name)), environment)


async def resolved(name, toml="", **environment):
    return await finder(toml, **environment).resolve(name)


@contextlib.contextmanager
def refusing_address():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


async def settled():
    await trio.testing.wait_all_tasks_blocked(0.002)


def streaming(api=CHAT, reply=FULL):
    return lambda exchange: exchange.events(render(api, reply))


async def call(transport, url, api=CHAT, toml="", on_text=lambda text: None, **environment):
    """One call to `local/m` at `url`, with the key KEY unless `toml` sets the provider up."""
    toml = toml or 'api_key_env = "LOCAL_KEY"'
    toml = f'[providers.local]\napi = "{api}"\nbase_url = "{url}"\n{toml}'
    model, credentials = await resolved("local/m", toml, LOCAL_KEY=KEY, **environment)
    return await transport.send(model, credentials, body_of(model, [UserMessage("Hi")]), on_text)
