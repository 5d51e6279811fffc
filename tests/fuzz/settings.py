"""What a person writes to set things up: a cron expression, and config.toml."""

import re
from itertools import islice, pairwise
from pathlib import Path

from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.schedules.cron import Cron

DOCS = Path(__file__).parents[2] / "docs"
STARTS = [
    ("UTC", 1_772_953_140),
    ("America/New_York", 1_772_953_140),  # before an hour that is skipped
    ("America/New_York", 1_793_513_400),  # in an hour that has come again
    ("Australia/Lord_Howe", 1_775_314_740),  # before clocks go back by half an hour
]
CRON_SCRAPS = [b"*", b",", b"-", b"/", b"#", b"L", b"LW", b" ", b"0", b"31", b"SUN", b"feb"]
CONFIG_SCRAPS = [
    b"\n",
    b"[",
    b"]",
    b'"',
    b"=",
    b".",
    b"9" * 5000,
    b"e9",
    b"0x",
    b"-",
    b"inf",
    b"{}",
]


def cron_seeds():
    return [
        b"@daily",
        b"30 1 * * 0-5",
        b"*/15 1,2 L jan-dec *",
        b"30 2 LW * 5L",
        b"0 0 */2 2 MON#5",
    ]


def check_cron(data):
    """An expression is refused, or fires at whole minutes that are to come, in order."""
    for zone, now in STARTS:
        try:
            cron = Cron(data.decode(errors="replace")[:256], zone)  # a command takes no more
        except Refusal as refusal:
            assert refusal.code == "bad_request" and refusal.message.isprintable()
            return
        firings = list(islice(cron.after(now), 4))
        assert all(early < late and late % 60 == 0 for early, late in pairwise([now, *firings]))
        assert 1 <= cron.daily_max <= 24 * 60


def config_seeds():
    pages = b"".join(path.read_bytes() for path in sorted(DOCS.glob("*.md")))
    return re.findall(rb"```toml\n(.*?)```", pages, re.DOTALL)


def check_config(data):
    """A file is read, or is refused by its name."""
    try:
        config.parse(data.decode(errors="replace"), Path("config.toml"))
    except Refusal as refusal:
        assert refusal.code == "bad_config" and refusal.message.startswith("config.toml: ")
