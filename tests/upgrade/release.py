"""An earlier commit of this repository, installed in a virtual environment of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install(commit):
    """Returns the folder of its programs. The installation is kept for the next run."""
    venv = ROOT / ".cache" / "upgrade" / commit
    ready = venv / ".ready"
    if not ready.exists():
        with tempfile.TemporaryDirectory() as source:
            _export(commit, source)
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "--quiet", source], check=True)
        ready.touch()
    return venv / "bin"


def _export(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(
            f"commit {commit} is needed; in a shallow clone, run `git fetch --unshallow`. "
            + archive.stderr.decode()
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
