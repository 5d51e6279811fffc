"""When a cron expression fires."""

import io
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from outlay_protocol.errors import Refusal

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = "write minute, hour, day, month and weekday, like '0 3 * * 1-5'; or @daily"


class Cron:
    def __init__(self, expression: str, zone: str | None) -> None:
        """`zone` is as in the TZ variable, and None is the machine's."""
        self._expression = _NAMED.get(expression.strip().lower(), expression)
        self._zone = _zone(zone)
        try:
            if len(self._expression.split()) != 5:
                raise CronSimError("it needs five fields")
            fields = CronSim(self._expression, datetime.now(UTC))
        except CronSimError as error:
            problem = f"cannot read the schedule {expression!r}: {str(error).lower()}"
            raise Refusal("bad_request", f"{problem}; {_FORM}") from None
        self.daily_max = len(fields.hours) * len(fields.minutes)

    def after(self, when: float) -> Iterator[int]:
        firings = CronSim(self._expression, datetime.fromtimestamp(when, self._zone))
        # In the hour that comes twice, the next time on the wall may be one that has passed.
        return (at for firing in firings if (at := int(firing.timestamp())) > when)


class _ZoneFile(io.FileIO):
    """`zoneinfo` may read for ever at the end of a file that was cut short."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise ValueError
        return data


def _zone(name: str | None) -> tzinfo:
    name = "/etc/localtime" if name is None else name.removeprefix(":") or "UTC"
    try:
        if not name.startswith("/"):
            return UTC if name == "UTC" else ZoneInfo(name)
        with _ZoneFile(name) as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        if name == "/etc/localtime":
            return UTC  # as the C library does
        raise Refusal("bad_request", f"TZ={name} is not a zone's name, like Europe/Paris") from None
