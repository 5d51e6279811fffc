"""Real toolchains, under a scratch home, install from a loopback server, build, test and commit."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.confinement.support import put, shell

pytestmark = pytest.mark.usefixtures("needs_sandbox", "looked_up")
COMMIT = "git add -A && git commit -qm 'Use the dependency'"


@pytest.fixture
def packages(machine):
    """A folder that is served as packages.test, which the sandbox allows."""
    folder = machine.world.root / "registry"
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"packages.test:{server.server_port}"
        machine.allow_hosts(host)
        yield folder, f"http://{host}"
        server.shutdown()


def install(source, target, *left_out):
    """By hard links where it can, as a toolchain is large."""

    def link_or_copy(one, other):
        try:
            os.link(one, other)
        except OSError:
            shutil.copy2(one, other)

    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns(*left_out)
        shutil.copytree(source, target, symlinks=True, ignore=ignore, copy_function=link_or_copy)
    else:
        link_or_copy(source.resolve(), target)


def found(name):
    return Path(shutil.which(name) or pytest.skip(f"{name} is not installed")).resolve()


def tarball(path, top, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


async def assert_it_all_works(machine, *commands, says):
    machine.run_outside("git init -q")
    status = await machine.prompt(*map(shell, (*commands, COMMIT)), attended=False)
    assert all("[Exit status 0]" in result for result in machine.results), machine.results
    assert says in machine.results[-2]
    assert status.notes == []
    assert machine.run_outside("git log --format='%an: %s'") == "Made Up: Use the dependency\n"


async def test_python(machine, packages):
    if not find_spec("ensurepip"):
        pytest.skip("this Python has no ensurepip")
    folder, url = packages
    prefix = machine.user / ".pyenv/versions/3"
    library = Path(sysconfig.get_path("stdlib"))
    install(Path(sys._base_executable), prefix / "bin/python3")
    install(library, prefix / "lib" / library.name, "site-packages", "test", "idlelib")
    machine.add_to_path(prefix / "bin")
    (folder / "dep").mkdir(parents=True)
    with zipfile.ZipFile(folder / "dep/dep-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "ANSWER = 42")
        wheel.writestr(
            "dep-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1.0"
        )
        wheel.writestr("dep-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("dep-1.0.dist-info/RECORD", "")
    put(machine.work / ".gitignore", ".venv\n")
    put(machine.work / "app/__main__.py", "import dep, sys; print(dep.ANSWER, sys.base_prefix)")
    await assert_it_all_works(
        machine,
        f"python3 -m venv .venv && .venv/bin/pip install --trusted-host packages.test -i {url} dep",
        ".venv/bin/python -m zipapp app",
        ".venv/bin/python app.pyz",
        says=f"42 {prefix}",
    )


async def test_node(machine, packages):
    folder, url = packages
    prefix = machine.user / ".nvm/versions/node/v1"
    install(found("node"), prefix / "bin/node")
    install(found("npm").parents[1], prefix / "lib/node_modules/npm", "docs", "man")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    machine.add_to_path(prefix / "bin")
    about = {"name": "dep", "version": "1.0.0"}
    files = {"package.json": json.dumps(about), "index.js": "exports.answer = 42"}
    tarball(folder / "dep.tgz", "package", files)
    versions = {"1.0.0": about | {"dist": {"tarball": f"{url}/dep.tgz"}}}
    put(folder / "dep", json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": versions}))
    test = "node -p \"require('dep').answer + ' ' + process.execPath\""
    package = {"name": "app", "version": "1.0.0", "scripts": {"test": test}}
    put(machine.work / "package.json", json.dumps(package))
    put(machine.work / ".npmrc", f"registry={url}\naudit=false\nupdate-notifier=false\n")
    put(machine.work / ".gitignore", "node_modules\n")
    await assert_it_all_works(
        machine, "npm install dep", "npm pack --offline", "npm test", says=f"42 {prefix}/bin/node"
    )


async def test_rust(machine, packages):
    folder, url = packages
    found("cc")
    asking = [found("rustup"), "which", "cargo"]
    if not (cargo := subprocess.run(asking, capture_output=True, text=True).stdout.strip()):
        pytest.skip("rustup has no toolchain")
    toolchain = Path(cargo).parents[1]
    rustup = machine.user / ".rustup"
    install(toolchain, rustup / "toolchains" / toolchain.name, "share")
    put(rustup / "settings.toml", f'version = "12"\ndefault_toolchain = "{toolchain.name}"\n')
    install(found("rustup"), machine.user / ".cargo/bin/rustup")
    for name in ("cargo", "rustc", "rustdoc"):
        (machine.user / ".cargo/bin" / name).symlink_to("rustup")
    machine.add_to_path(machine.user / ".cargo/bin")
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    files = {"Cargo.toml": manifest.format("depend"), "src/lib.rs": "pub const ANSWER: u8 = 42;"}
    crate = tarball(folder / "depend/1.0.0/download", "depend-1.0.0", files)
    entry = {"name": "depend", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(crate.read_bytes()).hexdigest()
    put(folder / "de/pe/depend", json.dumps(entry))
    put(folder / "config.json", json.dumps({"dl": url}))
    needs = '[dependencies]\ndepend = { version = "1", registry = "ours" }\n'
    put(machine.work / "Cargo.toml", manifest.format("app") + needs)
    put(machine.work / ".cargo/config.toml", f'registries.ours.index = "sparse+{url}/"')
    put(machine.work / "src/lib.rs", "#[test] fn answers() { assert_eq!(depend::ANSWER, 42); }")
    put(machine.work / ".gitignore", "target\n")
    await assert_it_all_works(machine, "cargo build", "cargo test --offline --lib", says="1 passed")
