"""What is stored, and the queries on it. Reads see only what is committed."""

import operator
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import apsw
from msgspec.json import decode, encode

from outlayd.store import damage
from outlayd.store.migrations import open_database
from outlayd.store.writer import Statement, Writer

T = TypeVar("T")
Table = Literal[
    "accounts",
    "sessions",
    "trees",
    "runs",
    "spenders",
    "notes",
    "questions",
    "schedules",
    "notices",
]
KEYS_KEPT_S = 7 * 86_400
WRITER_CACHE_KIB = 4096  # the pages that a hundred busy trees keep changing
READER_CACHE_KIB = 512  # every commit empties it


class CallRow(NamedTuple):
    """While `open`, tokens and nanos are the hold. After that they are the charge."""

    spender: int
    id: int
    payer: int
    cause: str
    state: Literal["open", "billed", "estimated"]
    priced: bool
    tokens: int
    nanos: int
    at: int | None  # when it was booked. One from before format 3 has no time.
    model: str
    accounts: list[int]  # that it is booked on, innermost first
    uncached_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


_CALL_COLUMNS = ", ".join(CallRow._fields)
_PUT_CALL = f"replace into calls ({_CALL_COLUMNS}) values ({', '.join('?' * len(CallRow._fields))})"
_ACCOUNTS_AT = CallRow._fields.index("accounts")


class Tally(NamedTuple):
    calls: int = 0
    tokens: int = 0
    nanos: int = 0
    unpriced: int = 0
    uncached_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    estimated_tokens: int = 0
    estimated_nanos: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(map(operator.add, self, other))


class Store:
    def __init__(self, path: Path) -> None:
        self._database = open_database(path)
        self._reader = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
        self._database.pragma("cache_size", -WRITER_CACHE_KIB)
        self._reader.pragma("cache_size", -READER_CACHE_KIB)
        self.writer = Writer(self._database)
        self._counters: dict[str, int] = dict(self._read("select name, last from counters"))
        self.commit = self.writer.commit
        self.commit_unless_stuck = self.writer.commit_unless_stuck
        self._write = self.writer.write

    def close(self) -> None:
        self._reader.close()
        self._database.close()

    def _read(self, sql: str, *values: Any) -> Iterator[Any]:
        try:
            yield from self._reader.execute(sql, values)
        except damage.SIGNS as error:
            self.writer.give_up(error)
            raise

    def _value(self, sql: str, *values: Any) -> Any:
        """Of a query for one column of at most one row."""
        rows = list(self._read(sql, *values))
        return rows[0][0] if rows else None

    def next_id(self, name: str) -> int:
        """An id is never used twice, even after its row is deleted."""
        last = self._counters[name] = self._counters.get(name, 0) + 1
        self.writer.write_latest(name, lambda: ("replace into counters values (?,?)", (name, last)))
        return last

    # Records

    def put(self, table: Table, id_: int, owner: int | None, record: object) -> None:
        """Store a record as it stands when this batch closes."""
        self.writer.write_latest((table, id_), partial(_upsert, table, id_, owner, record))

    def get(self, table: Table, id_: int, kind: type[T]) -> T | None:
        body = self._value(f"select body from {table} where id = ?", id_)
        return None if body is None else decode(body, type=kind)

    def require(self, table: Table, id_: int, kind: type[T]) -> T:
        record = self.get(table, id_, kind)
        if record is None:
            raise LookupError(f"{table} has no row {id_}")
        return record

    def owned_by(self, table: Table, owner: int, kind: type[T]) -> list[T]:
        rows = self._read(f"select body from {table} where owner = ? order by id", owner)
        return [decode(body, type=kind) for (body,) in rows]

    def unheeded_questions(self, spender: int, kind: type[T]) -> list[T]:
        sql = """
            select body from questions indexed by unheeded_questions
            where cast(body as text) ->> 'spender' = ?
                and cast(body as text) ->> 'is_heeded' is not true
            order by id
        """
        return [decode(body, type=kind) for (body,) in self._read(sql, spender)]

    def all(self, table: Table, kind: type[T], *, latest: int = -1) -> list[T]:
        rows = self._read(f"select body from {table} order by id desc limit ?", latest)
        return [decode(body, type=kind) for (body,) in rows][::-1]

    def count(self, table: Table) -> int:
        return int(self._value(f"select count(*) from {table}"))

    def remove(self, table: Table, id_: int) -> None:
        statement = f"delete from {table} where id = ?", (id_,)
        self.writer.write_latest((table, id_), lambda: statement)

    def remove_through(self, table: Table, id_: int) -> None:
        self._write(f"delete from {table} where id <= ?", id_)

    def put_named(self, name: str, record: object) -> None:
        self._write("replace into named values (?, ?)", name, encode(record))

    def get_named(self, name: str, kind: type[T]) -> T | None:
        body = self._value("select body from named where name = ?", name)
        return None if body is None else decode(body, type=kind)

    # The first result of each command that carried a key

    def put_result(self, key: str, session: str | None, digest: str, result: bytes) -> None:
        now = int(time.time())
        oldest = "select id from keys order by id limit 4"  # faster than they come
        self._write(f"delete from keys where id in ({oldest}) and used_at < ?", now - KEYS_KEPT_S)
        row = (key, session, now, digest, zlib.compress(result, 1))
        self._write("insert into keys values (null, ?, ?, ?, ?, ?)", *row)

    def get_result(self, key: str) -> tuple[str, bytes] | None:
        """The command's digest, and its result."""
        rows = list(self._read("select digest, result from keys where key = ?", key))
        return (rows[0][0], zlib.decompress(rows[0][1])) if rows else None

    # Sessions and trees

    def touch_session(self, session: int, directory: str) -> None:
        self._write("replace into recent values (null, ?, ?)", session, directory)

    def recent_sessions(self, directory: str | None, limit: int) -> list[int]:
        where = "" if directory is None else "where directory = ?1"
        sql = f"select session from recent {where} order by place desc limit ?2"
        return [row[0] for row in self._read(sql, directory, limit)]

    def set_listed(
        self, table: Literal["live_trees", "open_spenders"], id_: int, listed: bool
    ) -> None:
        """These two lists say what a restart must look at."""
        if listed:
            self._write(f"insert or ignore into {table} values (?)", id_)
        else:
            self._write(f"delete from {table} where id = ?", id_)

    def live_trees(self) -> list[int]:
        return [row[0] for row in self._read("select id from live_trees order by id")]

    def erase_session(self, session: int, name: str) -> None:
        """Delete all that was said. Its calls stay, so that shared accounts still add up."""
        runs = "select runs.id from trees join runs on runs.owner = trees.id where trees.owner = ?1"
        self._write("delete from keys where session = ?", name)
        self.writer.empty_log()
        for sql in (
            f"delete from entries where conversation = -?1 or conversation in ({runs})",
            "delete from events where session = ?1",
            "delete from questions where owner = ?1",
            "delete from notes where owner = ?1",
            "delete from notices where owner = ?1",
            "delete from recent where session = ?1",
        ):
            self._write(sql, session)

    # Conversations: a helper's has its run's id, and a session's has its own id negated

    def append_entry(self, conversation: int, entry: object) -> None:
        self._write("insert into entries values (null, ?, ?)", conversation, encode(entry))

    def entries(self, conversation: int, *, from_last: bytes | None = None) -> list[bytes]:
        """All of them, or from the last one that starts with these bytes."""
        sql = "select body from entries where conversation = ? order by id desc"
        bodies = []
        for (body,) in self._read(sql, conversation):
            bodies.append(body)
            if from_last and body.startswith(from_last):
                break
        return bodies[::-1]

    def count_entries(self, conversation: int) -> int:
        sql = "select count(*) from entries where conversation = ?"
        return int(self._value(sql, conversation))

    def copy_session(self, source: int, target: int, entries: int, events: int) -> None:
        """The first so many of each."""
        rows = "select null, ?, body from entries where conversation = ? order by id limit ?"
        self._write(f"insert into entries {rows}", -target, -source, entries)
        rows = "select ?, seq, body from events where session = ? and seq <= ?"
        self._write(f"insert into events {rows}", target, source, events)

    # Events

    def append_event(self, session: int, seq: int, body: bytes) -> None:
        self._write("insert into events values (?, ?, ?)", session, seq, body)

    def last_seq(self, session: int) -> int:
        return self._value("select max(seq) from events where session = ?", session) or 0

    def events(self, session: int, after: int, until: int) -> Iterator[tuple[int, bytes]]:
        sql = "select seq, body from events where session = ? and seq > ? and seq <= ? order by seq"
        return self._read(sql, session, after, until)

    # Model calls

    def put_call(self, call: CallRow) -> None:
        self._write(_PUT_CALL, *call[:_ACCOUNTS_AT], str(call.accounts), *call[_ACCOUNTS_AT + 1 :])

    def calls(self, spender: int) -> list[CallRow]:
        return self._calls_where("spender = ?", spender)

    def open_calls(self) -> list[CallRow]:
        return self._calls_where("spender in open_spenders and state = 'open'")

    def _calls_where(self, condition: str, *values: Any) -> list[CallRow]:
        rows = self._read(f"select {_CALL_COLUMNS} from calls where {condition}", *values)
        return [CallRow(*row)._replace(accounts=decode(row[_ACCOUNTS_AT])) for row in rows]

    def last_call(self, spender: int) -> int:
        return self._value("select max(id) from calls where spender = ?", spender) or 0

    def spent_by_payer(self, spender: int) -> dict[int, tuple[int, int]]:
        """Tokens and nanodollars. A call that is still open counts at its hold."""
        sql = "select payer, sum(tokens), sum(nanos) from calls where spender = ? group by payer"
        return {payer: (tokens, nanos) for payer, tokens, nanos in self._read(sql, spender)}

    def tallies(self, spender: int) -> Iterator[tuple[int, str, Tally]]:
        """The settled calls of each payer and cause."""
        sql = """
            select payer, cause, count(*), sum(tokens), sum(nanos), sum(tokens and not priced),
                sum(uncached_input), sum(cache_read), sum(cache_write), sum(output),
                sum(tokens * (state = 'estimated')), sum(nanos * (state = 'estimated'))
            from calls where spender = ? and state != 'open' group by payer, cause order by min(id)
        """
        return ((payer, cause, Tally(*sums)) for payer, cause, *sums in self._read(sql, spender))


def _upsert(table: Table, id_: int, owner: int | None, record: object) -> Statement:
    sql = f"insert into {table} values (?, ?, ?) on conflict (id) do update set body = ?3"
    return sql, (id_, owner, encode(record))
