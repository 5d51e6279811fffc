"""The fuzz targets. A check is a plain function of bytes, and raises if an invariant breaks."""

from collections.abc import Callable
from typing import NamedTuple

from tests.fuzz import amounts, lines, mutations, settings, streams


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    scraps: list[bytes] = mutations.SCRAPS


TARGETS = {
    "commands": Target(lines.check_commands, lines.command_seeds),
    "answers": Target(lines.check_answers, lines.answer_seeds),
    "amounts": Target(amounts.check, amounts.seeds, amounts.SCRAPS),
    "streams": Target(streams.check, streams.seeds),
    "cron": Target(settings.check_cron, settings.cron_seeds, settings.CRON_SCRAPS),
    "config": Target(settings.check_config, settings.config_seeds, settings.CONFIG_SCRAPS),
}
