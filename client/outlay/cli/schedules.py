"""Work that starts by itself, and the inbox."""

import os
from functools import partial

from outlay.cli import job
from outlay.cli.context import Context
from outlay.display import text
from outlay_protocol import commands
from outlay_protocol.status import Amounts, InboxItem, Schedule

_NOTICES = ("failed", "scaled_down", "not_started", "check")
_ZONES_SINCE = 3  # the protocol revision


def add(context: Context) -> None:
    options = context.options
    command = commands.AddSchedule(
        cron=options.cron,
        directory=os.path.join(context.directory, options.directory),
        access=options.access or "read-only",
        **job.work(options),
    )
    context.report(context.call(command), partial(_added, context))


def listing(context: Context) -> None:
    def table(found: commands.Schedules) -> str:
        zones_told = _tells_zones(context)
        rows = [
            [
                one.id,
                _when(one, zones_told),
                text.zoned_moment(one.next[0]) if one.next else "never",
                _most(one.most_per_day),
                (one.last_session or "") + (f" ({one.skipped} skipped)" if one.skipped else ""),
                text.one_line(f"{one.title} ({one.directory})"),
            ]
            for one in found.schedules
        ]
        headings = ["", "when", "next", "most per day", "last", "what"]
        return text.table([headings, *rows]) if rows else "No schedules."

    context.report(context.call(commands.ListSchedules()), table)


def remove(context: Context) -> None:
    name = context.options.schedule
    context.report(
        context.call(commands.RemoveSchedule(schedule=name)), lambda _: f"Removed {name}."
    )


def run(context: Context) -> None:
    status = context.call(commands.RunSchedule(schedule=context.options.schedule))
    context.report(status, lambda _: status.session)


def inbox(context: Context) -> None:
    def words(found: commands.Inbox) -> str:
        parts = list(map(_item, found.items))
        if found.more:
            parts.append(f"And {text.counted(found.more, 'older notice')}.")
        if notices:
            cleared = context.options.clear
            parts.append(
                "Notices cleared." if cleared else "`outlay inbox --clear` clears notices."
            )
        return "\n\n".join(parts) or "Nothing waits for you."

    found = context.call(commands.GetInbox())
    notices = [item.id for item in found.items if item.kind in _NOTICES]
    if notices and context.options.clear:
        context.call(commands.DismissNotices(through=notices[-1]))
    context.report(found, words)


def _item(item: InboxItem) -> str:
    head = [
        item.kind.replace("_", " "),
        text.moment(item.at),
        item.session,
        item.title,
        item.directory,
    ]
    lines = [" · ".join(filter(None, head)), f"  {item.text}", f"  {item.command}"]
    return text.inert("\n".join(lines))


def _tells_zones(context: Context) -> bool:
    return context.client.hello().revision >= _ZONES_SINCE


def _when(schedule: Schedule, zones_told: bool) -> str:
    if schedule.zone is not None:
        return text.one_line(f"{schedule.cron} ({schedule.zone or 'UTC'})")
    return text.one_line(schedule.cron) + (" (machine's zone)" if zones_told else "")


def _added(context: Context, schedule: Schedule) -> str:
    rows = [
        ["When", _when(schedule, _tells_zones(context))],
        ["Next", ", ".join(map(text.zoned_moment, schedule.next))],
        ["Most per firing", _most(schedule.most_per_firing)],
        ["Most per day", _most(schedule.most_per_day)],
    ]
    running = "It fires while the daemon runs; `outlay daemon install` starts that at login."
    return f"Added {schedule.id}.\n{text.table(rows)}\n{running}"


def _most(most: Amounts) -> str:
    limits = [text.dollars(most.usd)] if most.usd else []
    limits += [] if most.tokens is None else [f"{text.tokens(most.tokens)} tokens"]
    return " and ".join(limits) or "no limit"
