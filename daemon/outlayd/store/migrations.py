"""Numbered migrations. A released one never changes: add the next."""

from collections.abc import Callable, Sequence
from pathlib import Path

import apsw

from outlay_protocol.errors import Refusal
from outlayd.store import damage, format_3

APPLICATION_ID = 0x4F544C59  # "OTLY"

Migration = str | Callable[[apsw.Connection], None]

# A record is JSON in `body`. Only what a query needs is a column.
MIGRATIONS: Sequence[Migration] = (
    """
    create table counters (name text primary key, last integer not null) without rowid;
    create table accounts (id integer primary key, owner integer, body blob not null);
    create table sessions (id integer primary key, owner integer not null, body blob not null);
    create table trees (id integer primary key, owner integer not null, body blob not null);
    create table runs (id integer primary key, owner integer not null, body blob not null);
    create table questions (id integer primary key, owner integer not null, body blob not null);
    create index sessions_by_account on sessions (owner);
    create index trees_by_session on trees (owner);
    create index runs_by_tree on runs (owner);
    create index questions_by_session on questions (owner);

    create table recent (
        place integer primary key, session integer not null unique, directory text not null
    );
    create index recent_by_directory on recent (directory);
    create table live_trees (id integer primary key);

    create table entries (
        id integer primary key, conversation integer not null, body blob not null
    );
    create index entries_by_conversation on entries (conversation);
    create table events (
        session integer, seq integer, body blob not null, primary key (session, seq)
    ) without rowid;

    create table calls (
        tree integer, id integer, run integer not null, cause text not null,
        state text not null, priced integer not null, tokens integer not null,
        nanos integer not null, uncached_input integer not null, cache_read integer not null,
        cache_write integer not null, output integer not null,
        primary key (tree, id)
    ) without rowid;

    create table keys (
        id integer primary key, key text not null unique, session text, used_at integer not null,
        digest text not null, result blob not null
    );
    create index keys_by_session on keys (session);

    create table named (name text primary key, body blob not null);
    """,
    """
    create table schedules (id integer primary key, owner integer, body blob not null);
    create table notices (id integer primary key, owner integer, body blob not null);
    create index notices_by_session on notices (owner);
    """,
    format_3.migrate,
)


def open_database(path: Path, migrations: Sequence[Migration] = MIGRATIONS) -> apsw.Connection:
    """Open and migrate. A file that is not ours to change is refused untouched."""
    try:
        database = apsw.Connection(str(path))
        version = database.pragma("user_version")
        empty = not database.execute("select count(*) from sqlite_schema").get
        if not empty and database.pragma("application_id") != APPLICATION_ID:
            raise Refusal("storage", f"{path} is not an Outlay database; move it aside")
        if version > len(migrations):
            raise Refusal(
                "storage",
                f"{path} was written by a newer Outlay (format {version}; this one reads up to "
                f"{len(migrations)}): upgrade Outlay",
            )
        damage.check_if_marked(database, path)
        database.set_busy_timeout(2000)
        database.pragma("journal_mode", "wal")
        database.pragma("synchronous", "full")
        database.pragma("secure_delete", 1)
        database.pragma("fullfsync", 1)  # macOS does not otherwise flush the drive
        for number, migration in enumerate(migrations[version:], version + 1):
            with database:
                if isinstance(migration, str):
                    database.execute(migration)
                else:
                    migration(database)
                database.pragma("application_id", APPLICATION_ID)
                database.pragma("user_version", number)
    except apsw.Error as error:
        hint = "; is the disk full?" if isinstance(error, apsw.IOError) else ""
        cannot_open = Refusal("storage", f"cannot open {path}: {error}{hint}")
        raise damage.found(error, path) or cannot_open from None
    return database
