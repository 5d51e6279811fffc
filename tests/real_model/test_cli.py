"""The whole product against a real model: a budget pause, a tool call, and the bill."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.providers import wire
from tests.providers.support import refusing_address

EXIT_PAUSED = 3
PROMPT = "Read the file notes.txt. Use the read_file tool."
CONFIG = """
[providers.local]
api = "{api}"
base_url = "{url}/v1"

[models."{model}"]
usd_per_million = {{ input = 3, output = 15, cache_read = 0.3 }}
max_output_tokens = 256
"""


@pytest.fixture
def outlay(api, recorder, model_name):
    """Runs the installed command in a home of its own, with a path short enough for a socket."""

    def run(*arguments):
        command = [Path(sys.executable).with_name("outlay"), *arguments, "--json"]
        done = subprocess.run(
            command,
            cwd=work,
            env=environment,
            input="",
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    with tempfile.TemporaryDirectory() as scratch, refusing_address() as nowhere:
        home, work = Path(scratch, "home"), Path(scratch, "work")
        home.mkdir(mode=0o700)
        work.mkdir()
        config = CONFIG.format(api=api, url=recorder.url, model=model_name)
        (home / "config.toml").write_text(config)
        (work / "notes.txt").write_text("Buy milk.\n")
        environment = {"OUTLAY_HOME": str(home), "HOME": scratch, "OLLAMA_HOST": nowhere}
        try:
            yield run
        finally:
            run("daemon", "stop")


@pytest.mark.parametrize("api", wire.APIS)
def test_a_run_pauses_calls_a_tool_and_is_billed_what_the_server_reports(
    api, outlay, recorder, model_name
):
    options = ("--model", model_name, "--on-exhausted", "pause")
    code, status = outlay("run", PROMPT, "--budget", "1000", *options)
    assert (code, status["pause"]["exhausted"], recorder.calls) == (EXIT_PAUSED, ["tokens"], [])

    session = status["session"]
    outlay("resume", session, "--more", "40k")
    code, status = outlay("wait", session)
    if code == EXIT_PAUSED:  # a small model may call tools for ever
        outlay("resume", session, "--finish")
        code, status = outlay("wait", session)
    assert status["state"] == "done", status

    calls = recorder.calls
    assert {(wire.API_BY_PATH[call.path], call.status) for call in calls} == {(api, 200)}
    histories = [wire.parse(api, call.request).messages for call in calls]
    assert any(isinstance(m, wire.ToolResults) for history in histories for m in history)

    total = outlay("receipt", session)[1]["total"]
    input = total["uncached_input"] + total["cache_read"] + total["cache_write"]
    assert (input, total["output"]) == tuple(map(sum, zip(*(c.billed for c in calls), strict=True)))
    assert (total["calls"], total["estimated_tokens"]) == (len(calls), 0)
    account = status["budget"]["session"]
    assert account["used"]["tokens"] == total["tokens"] <= account["limits"]["tokens"]
