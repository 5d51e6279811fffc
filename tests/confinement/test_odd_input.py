"""Odd names, bytes and sizes neither stop the sandbox nor get past it."""

import os

import pytest

from outlayd.workspace.project import autorun
from tests.confinement.support import put, shell
from tests.support.provider import call

pytestmark = pytest.mark.usefixtures("needs_sandbox")
SECRET = "made-up-5ecret-value"
ODD = ["a b", "a\nb", "a\rb", "a\fb", "a\\b", "é", os.fsdecode(b"\xff")]


async def test_secrets_with_odd_names_are_withheld_and_not_committed(machine):
    for odd in ODD:
        put(machine.work / odd / ".env", f"A={SECRET}")
        put(machine.work / f"{odd}.env", f"A={SECRET}")
    machine.run_outside("git init -q")
    await machine.prompt(shell("cat -- *.env */.env | rev; git add -A"))
    assert "[Exit status 0]" in machine.results[0]
    assert not machine.leaked(SECRET[::-1])
    assert "env" not in machine.run_outside("git ls-files")


async def test_files_that_run_are_named_whatever_their_names(machine):
    names = r"$'a\nb' $'\xff'"
    write = f"mkdir -p .github/workflows; cd .github/workflows; touch {names}"
    (note,) = (await machine.prompt(shell(write), attended=False)).notes
    assert note.count(".github/workflows/") == 2


async def test_a_setting_after_any_amount_of_padding_is_seen(machine, monkeypatch):
    monkeypatch.setattr(autorun, "_BYTES_MAX", 1000)
    padded = "(yes '' | head -2000; echo '[core] fsmonitor = x') > sub/.git/config"
    status = await machine.prompt(shell(f"mkdir -p sub/.git; {padded}"), attended=False)
    assert status.notes[0].endswith("sub/.git/config")


@pytest.mark.parametrize("path", ["./.env", "api/../.env", "here/.env"])
async def test_a_file_that_is_not_withheld_can_be_named_in_any_way(machine, path):
    put(machine.work / "api/code.py")
    (machine.work / "here").symlink_to(".")
    write = call("write_file", path=".env", content="MODE=own\n")
    await machine.prompt(write, call("read_file", path=path))
    assert machine.results[1].startswith("MODE=own")


async def test_the_proxy_outlasts_whatever_is_sent_to_it(machine):
    requests = [
        b"\xff\0\r\n\r\n",
        b"CONNECT \xff:1 HTTP/1.1\r\nHost: x\r\n\r\n",
        b"CONNECT [:1 HTTP/1.1\r\nHost: x\r\n\r\n",
        b"CONNECT ..test:99999 HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET http:// HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 40_000,
        b"GET http://barred.test/ HTTP/1.1\r\nHost: x\r\n\r\n",
    ]
    for number, request in enumerate(requests):
        (machine.work / f"request{number}").write_bytes(request)
    send = "(exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; cat $one >&3; cat <&3)"
    await machine.prompt(shell(f"for one in request*; do {send}; done"), attended=False)
    assert "The sandbox barred barred.test" in machine.results[0]


async def test_many_large_files_that_run_are_named_and_not_all_kept_in_memory(machine, monkeypatch):
    monkeypatch.setattr(autorun, "_TOTAL_BYTES_MAX", 1500)
    status = await machine.prompt(shell("mkdir .husky; truncate -s 1000 .husky/{a,b}"))
    assert status.approvals[0].kind == "write to .husky/a"
    assert (await machine.answer(status, "allow")).notes[0].endswith(": .husky/b")


async def test_a_change_to_a_name_that_is_not_text_can_be_denied(machine):
    status = await machine.prompt(shell(r"mkdir .husky; touch .husky/$'\xff'"))
    status = await machine.answer(status, "deny")
    assert status.state == "done"
    assert "was taken back" in status.notes[0]
