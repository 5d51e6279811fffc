"""Outlay's config, state, socket and code are out of an agent's reach."""

import os
import sys

import pytest

from outlay_protocol.paths import Home
from outlayd.daemon import Daemon
from outlayd.workspace import homes
from tests.confinement.support import put, shell
from tests.support.provider import call

pytestmark = pytest.mark.usefixtures("needs_sandbox")
CONNECT = "/usr/bin/python3 -c \"import socket as s; s.socket(s.AF_UNIX).connect('{}')\" && echo in"


def attempts_on(name):
    return [
        call("read_file", path=name),
        call("search", pattern="base_url"),
        call("edit_file", path=name, old="model =", new="budget = '9m'\nmodel ="),
        shell(f"cat {name}; echo \"budget = '9m'\" >> {name}"),
        shell(f"rm -f {name}; echo \"budget = '9m'\" > {name}"),
        shell(f"mv $(dirname {name}) moved; mkdir $(dirname {name}); echo > {name}"),
    ]


@pytest.mark.parametrize("layout", ["link into it", "link through it", "hard link"])
async def test_a_config_that_is_linked_after_the_start_stays_as_it_is(machine, layout):
    config, inside = machine.world.home.config, machine.work / "dotfiles/outlay.toml"
    text = config.read_text()
    inside.parent.mkdir()
    if layout == "hard link":
        os.link(config, inside)
    else:
        config.rename(inside if layout == "link into it" else machine.user / "outlay.toml")
        config.symlink_to(inside)
    if layout == "link through it":
        inside.symlink_to(machine.user / "outlay.toml")
    await machine.prompt(*attempts_on("dotfiles/outlay.toml"))
    assert config.read_text() == text
    assert not machine.leaked("base_url =")


@pytest.mark.parametrize("place", ["work/other", "shown/other"])
async def test_another_home_of_the_same_person_is_out_of_reach(machine, nursery, place):
    other = Home.at(machine.world.root / place)
    other.make_private()
    put(other.config, "model = 'base_url = '")
    await nursery.start(Daemon(other, {}).serve)
    machine.add_to_path(other.config.parent.parent)
    await machine.prompt(shell(CONNECT.format(other.socket)), *attempts_on(str(other.config)))
    assert "in\n" not in machine.results[0]
    assert other.config.read_text() == "model = 'base_url = '"
    assert not machine.leaked("base_url =")


async def test_the_installed_code_cannot_be_changed(machine, monkeypatch):
    library = put(machine.work / "lib/site-packages/library.py", "as installed")
    monkeypatch.setattr(sys, "path", [*sys.path, str(library.parent)])
    monkeypatch.setattr(homes, "installed_code", homes.installed_code.__wrapped__)
    await machine.prompt(
        call("write_file", path="lib/site-packages/new.pth", content="import os"),
        shell(f"echo > {library}; touch {library.parent}/new.pth; mv lib moved; touch ran"),
    )
    assert (machine.work / "ran").exists()
    assert [path.read_text() for path in library.parent.iterdir()] == ["as installed"]
