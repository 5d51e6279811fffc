"""Stored schedules, and the task that fires them.

A firing's session and the schedule's next time are stored in one commit, so a crash can neither
repeat a firing nor lose one.
"""

from contextlib import suppress
from itertools import islice

import structlog
import trio
from msgspec import Struct
from msgspec.structs import replace

from outlay_protocol.amounts import usd_string
from outlay_protocol.commands import AddSchedule, StartRun
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlay_protocol.status import Amounts, Schedule
from outlayd import clock
from outlayd.agent.tree import Tree
from outlayd.drain import Drain
from outlayd.ids import id_of, name_of, unknown
from outlayd.questions.inbox import Inbox, Sender
from outlayd.schedules.cron import Cron
from outlayd.scripts.script import syntax_error
from outlayd.sessions import plans, variables
from outlayd.sessions.plans import Planner
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.starting import Starter
from outlayd.store.store import Store

SCHEDULES_MAX = 1000
FIRINGS_SHOWN = 3
SET_BACK_S = 3 * 3600  # a clock that goes back further than this was wrong, and is now right


class ScheduleRecord(Struct, kw_only=True, omit_defaults=True):
    id: int
    cron: str
    start: StartRun  # its environment holds no secret
    counted_from: int  # when `next_at` was worked out
    next_at: int | None
    most_tokens: int | None  # for one firing, as config stood when it was last read
    most_nanos: int | None
    last_session: int | None = None
    skipped: int = 0

    @property
    def times(self) -> Cron:
        """Raises Refusal, if its zone is no longer installed."""
        return Cron(self.cron, self.start.environment.get("TZ"))


class Scheduler:
    def __init__(
        self,
        sessions: Sessions,
        planner: Planner,
        starter: Starter,
        inbox: Inbox,
        drain: Drain,
        home: Home,
        store: Store,
    ) -> None:
        self._sessions = sessions
        self._planner = planner
        self._starter = starter
        self._inbox = inbox
        self._drain = drain
        self._home = home
        self._store = store
        self._records = {one.id: one for one in self._store.all("schedules", ScheduleRecord)}
        self._firing = trio.Lock()
        self._nap = trio.CancelScope()

    async def add(self, command: AddSchedule) -> Schedule:
        if len(self._records) >= SCHEDULES_MAX:
            raise Refusal("limit_reached", f"there are already {SCHEDULES_MAX} schedules")
        given = {name: getattr(command, name) for name in command.__struct_fields__}
        del given["id"], given["key"], given["cron"]
        asked = StartRun(**given, default_on_exhausted="finish", attended=False)
        stored = replace(asked, environment=variables.storable(asked.environment))
        now = clock.now()
        first_firing = next(Cron(command.cron, stored.environment.get("TZ")).after(now), None)
        if first_firing is None:
            raise Refusal("bad_request", f"the schedule {command.cron!r} never fires")
        if command.script and (error := await syntax_error(command.script)):
            raise Refusal("bad_request", f"the script cannot run: {error}")
        most_tokens, most_nanos = (await self._plan_alone(asked, stored)).most()
        record = ScheduleRecord(
            id=self._store.next_id("schedule"),
            cron=command.cron,
            start=stored,
            counted_from=int(now),
            next_at=first_firing,
            most_tokens=most_tokens,
            most_nanos=most_nanos,
        )
        self._records[record.id] = record
        self._save(record)
        self._nap.cancel()
        return _view(record)

    def listing(self) -> list[Schedule]:
        return [_view(record) for record in self._records.values()]

    async def remove(self, name: str) -> None:
        async with self._firing:
            record = self._get(name)
            del self._records[record.id]
            self._store.remove("schedules", record.id)

    async def fire_now(self, name: str) -> tuple[Session, Tree]:
        async with self._firing:
            record = self._get(name)
            if self._sessions.is_working(record.last_session):
                session = name_of("session", record.last_session or 0)
                raise Refusal("conflict", f"{name} is still working, in {session}")
            return await self._fire(record)

    async def run(self) -> None:
        while not self._drain.begun.is_set():
            for record in list(self._records.values()):
                if record.next_at is not None and record.next_at <= clock.now():
                    await self._fire_on_time(record)
                elif clock.now() < record.counted_from - SET_BACK_S:
                    self._advance(record)
            due = (one.next_at - clock.now() for one in self._records.values() if one.next_at)
            nap_s = min([clock.CHECK_S, *due]) if self._records else float("inf")
            with trio.move_on_after(max(0, nap_s)) as self._nap:
                await trio.sleep_forever()

    async def _fire_on_time(self, record: ScheduleRecord) -> None:
        async with self._firing:
            if record.id not in self._records:
                return
            try:
                if self._sessions.is_working(record.last_session):
                    record.skipped += 1
                else:
                    await self._fire(record)
            except Refusal as refusal:
                self._post_refusal(record, refusal)
            except Exception:  # noqa: BLE001 - one schedule must not end the daemon
                structlog.get_logger().exception("firing failed", schedule=record.id)
                self._post_refusal(record, Refusal("internal", f"see {self._home.log}"))
            self._advance(record)  # from now, so that missed firings merge into this one

    async def _fire(self, record: ScheduleRecord) -> tuple[Session, Tree]:
        plan = await self._planner.plan(record.start)
        session, tree = self._starter.start(plan)
        record.last_session = tree.record.session
        record.most_tokens, record.most_nanos = plan.most()
        self._save(record)
        return session, tree

    async def _plan_alone(self, asked: StartRun, stored: StartRun) -> plans.Plan:
        """A firing has no client, so it must reach the same models with what may be stored."""
        wanted = await self._planner.plan(asked)
        try:
            plan = await self._planner.plan(stored)
            places = {(one.name, one.base_url) for one in plan.models.values()}
            lacking = (m for m in wanted.models.values() if (m.name, m.base_url) not in places)
            if (model := next(lacking, None)) is None:
                return plan
            line = f'base_url = "{model.base_url}"'
        except Refusal as refusal:
            if refusal.code not in ("no_key", "no_model"):
                raise
            model = next((one for one in wanted.models.values() if one.key_digest), wanted.model)
            line = f'api_key_command = "pass show {model.provider}"'
        raise Refusal(
            "no_key",
            f"a schedule runs without your shell's keys and base URLs, which are never stored. "
            f"Tell the daemon how to reach {model.name} in {self._home.config}:\n"
            f"  [providers.{model.provider}]\n  {line}",
        )

    def _advance(self, record: ScheduleRecord) -> None:
        record.counted_from = int(clock.now())
        try:
            record.next_at = next(record.times.after(clock.now()), None)
        except Refusal as refusal:
            record.next_at = None
            self._post_refusal(record, Refusal(refusal.code, f"{refusal}; add it again"))
        self._save(record)

    def _save(self, record: ScheduleRecord) -> None:
        self._store.put("schedules", record.id, None, record)

    def _get(self, name: str) -> ScheduleRecord:
        record = self._records.get(id_of("schedule", name))
        if record is None:
            raise unknown("schedule", name)
        return record

    def _post_refusal(self, record: ScheduleRecord, refusal: Refusal) -> None:
        view = _view(record)
        sender = Sender(self._inbox, None, view.title, view.directory, record.start.environment)
        text = f"{view.id} could not start: {refusal.message}"
        sender.post_notice("not_started", text, f"outlay schedule run {view.id}")


def _view(record: ScheduleRecord) -> Schedule:
    def most(firings: int) -> Amounts:
        tokens = record.most_tokens
        nanos = record.most_nanos
        usd = None if nanos is None else usd_string(nanos * firings)
        return Amounts(None if tokens is None else tokens * firings, usd)

    coming = []
    daily = 0
    with suppress(Refusal):
        times = record.times
        coming = list(islice(times.after(clock.now()), FIRINGS_SHOWN))
        daily = times.daily_max
    return Schedule(
        id=name_of("schedule", record.id),
        cron=record.cron,
        title=plans.title_of(record.start),
        directory=record.start.directory or "",
        agent=record.start.agent,
        next=coming,
        most_per_firing=most(1),
        most_per_day=most(daily),
        last_session=name_of("session", record.last_session) if record.last_session else None,
        skipped=record.skipped,
        zone=record.start.environment.get("TZ"),
    )
