"""The shape of the source. The import contracts in pyproject.toml hold the rest of it."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES_MAX = 15
SOURCES = [path for top in ("client", "daemon", "protocol") for path in (ROOT / top).rglob("*.py")]


def test_no_source_folder_has_too_many_modules():
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in SOURCES)
    assert "daemon/outlayd/metering" in counts
    assert {folder: count for folder, count in counts.items() if count > MODULES_MAX} == {}


def test_one_module_of_the_daemon_starts_processes():
    ways = ("open_process(", "run_process(", "import subprocess", "os.system(", "os.popen(")
    in_daemon = (path for path in SOURCES if "outlayd" in path.parts)
    starting = [path.name for path in in_daemon if any(way in path.read_text() for way in ways)]
    assert starting == ["processes.py"]
