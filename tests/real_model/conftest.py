"""A real model behind a recording proxy.

OUTLAY_REAL_MODEL is a GGUF file, the address of a running server, or `prepare`.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest

from tests.real_model import prepare
from tests.real_model.recorder import Recorder

START_TIMEOUT_S = 300


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    wanted = os.environ.get("OUTLAY_REAL_MODEL")
    if not wanted:
        pytest.skip("set OUTLAY_REAL_MODEL to a GGUF file, a server's address, or `prepare`")
    if wanted.startswith(("http://", "https://")):
        yield wanted.rstrip("/").removesuffix("/v1")
        return
    program = shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server")
    if not program:
        pytest.fail("put llama.cpp's llama-server on PATH, or name it in LLAMA_SERVER")
    options = []
    if wanted == "prepare":
        wanted = prepare.prepared_model()
        options = ["--chat-template-file", prepare.TOOL_TEMPLATE]
    if not Path(wanted).is_file():
        pytest.fail(f"OUTLAY_REAL_MODEL: no such file: {wanted}")
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with llama_server([program, "--model", wanted, *options], log) as url:
        yield url


@contextlib.contextmanager
def llama_server(command, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 8192 -np 1 -t 1 --temp 0 --jinja --offline"
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_TIMEOUT_S
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, *options.split()], stdout=output, stderr=output, env={}
        ) as server,
    ):
        try:
            while not is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="session")
def model_name(address):
    return "local/" + httpx2.get(f"{address}/v1/models", trust_env=False).json()["data"][0]["id"]


@pytest.fixture
def recorder(address):
    with Recorder(address) as recorder:
        yield recorder
