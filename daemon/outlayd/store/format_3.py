"""The migration to format 3, in which each record has one owner.

- An account says what kind it is.
- A call names its spender, payer, time, model and accounts. An old call's time is not known.
- A run has one phase, and a tree one stage, in place of loose fields.
- A tree's notes, and its spender's pauses and raises, are records of their own.
- A question says what it is about, and whether the step that asked has gone on.

It reads and writes plain JSON, so that it stays the same when the records' classes change.
"""

from collections.abc import Iterator
from typing import Any

import apsw
from msgspec.json import decode, encode

Json = dict[str, Any]

_SCHEMA = """
    create table spenders (id integer primary key, owner integer not null, body blob not null);
    create table notes (id integer primary key, owner integer not null, body blob not null);
    create index notes_by_session on notes (owner);
    create table open_spenders (id integer primary key);
    insert into open_spenders select id from live_trees;

    alter table calls rename column tree to spender;
    alter table calls rename column run to payer;
    alter table calls add column at integer;
    alter table calls add column model text not null default '';
    alter table calls add column accounts text not null default '[]';
    create temporary table payers (id integer primary key, model text, accounts text);
"""
_AFTERWARDS = """
    update calls set model = payers.model, accounts = payers.accounts
    from payers where payers.id = calls.payer;
    drop table payers;
    create index unheeded_questions on questions (cast(body as text) ->> 'spender')
        where cast(body as text) ->> 'is_heeded' is not true;
"""
_KINDS = {"grant": "grant", "helper_tokens": "pool"}  # by the name of its limit on tokens


def migrate(database: apsw.Connection) -> None:
    database.execute(_SCHEMA)
    for id_, account in _records(database, "accounts"):
        usual = "tree" if "preset" in account else "session"
        kind = _KINDS.get(account["tokens"]["name"], usual)
        account.pop("id", None)
        _update(database, "accounts", id_, {"type": kind, **account})
    unheeded: set[int] = set()
    sessions = dict(_records(database, "sessions"))
    for _, tree in _records(database, "trees"):
        unheeded |= _migrate_tree(database, tree, sessions[tree["session"]])
    for id_, session in sessions.items():
        is_deleted = session.pop("deleted", False)
        session["stage"] = "deleted" if is_deleted else "listed" if session["title"] else "unlisted"
        _update(database, "sessions", id_, session)
    for id_, question in _records(database, "questions"):
        asks = question.pop("asks", None)
        question["about"] = {"type": "approval", "question": asks} if asks else {"type": "pause"}
        question["spender"] = question.pop("tree")
        question["asker"] = question.pop("run")
        question["is_heeded"] = id_ not in unheeded
        _update(database, "questions", id_, question)
    database.execute(_AFTERWARDS)


def _migrate_tree(database: apsw.Connection, tree: Json, session: Json) -> set[int]:
    """Returns the questions that its steps still have to heed."""
    id_ = tree["id"]
    unheeded = {tree.pop("pause", None)}
    failures = {}
    chains: dict[int, list[int]] = {}  # the accounts that each run's helpers draw on
    error_code = tree.pop("error_code", None)
    for run_id, run in _records(database, "runs", owner=id_):
        accounts = [tree["account"], session["account"]]
        chains[run_id] = [tree["account"], session["pool"], session["account"]]
        if parent := run.get("parent"):
            accounts = chains[run_id] = [*filter(None, [run.get("grant")]), *chains[parent]]
            run["parent"] = {"run": parent, "call": run.pop("call", [])}
        row = (run_id, run["model"], encode(accounts).decode())
        database.execute("insert into payers values (?, ?, ?)", row)
        failure = run.pop("failure", None)
        if failure and "ending" not in run:
            failures[run_id] = failure
        unheeded.add(run.pop("approval", None))
        run["phase"] = _phase(run, "provider" if parent else error_code or "internal")
        if session.get("deleted"):
            run["phase"] = {"type": "erased"}
        run.pop("tokens", None)  # its calls add up to these
        run.pop("nanos", None)
        _update(database, "runs", run_id, run)

    pauses = list(filter(None, [tree.pop("last_pause", None)]))
    spender = {"pauses": pauses, "raises": tree.pop("raises", []), "failures": failures}
    notes = {"texts": tree.pop("notes", []), "scaled_down": tree.pop("scaled_down", False)}
    for table, record in (("spenders", spender), ("notes", notes)):
        if any(record.values()):
            values = (id_, tree["session"], encode(record))
            database.execute(f"insert into {table} values (?, ?, ?)", values)
    tree |= _kind_and_stage(
        tree.pop("prompt"), tree.pop("script", None), tree.pop("handoff", False)
    )
    tree["started_at"] = session["updated_at"]
    _update(database, "trees", id_, tree)
    return set(filter(None, unheeded))


def _phase(run: Json, error_code: str) -> Json:
    """Takes the fields that it replaces out of the run."""
    ending = run.pop("ending", None)
    text = run.pop("answer", None) or ""
    reason = run.pop("reason", None)
    ran_out = run.pop("ran_out", False)
    closing = run.pop("closing", None)
    overflows = run.pop("overflows", None)
    needs_full_output = run.pop("needs_full_output", False)
    if ending == "done" and reason is None:
        return {"type": "done", "text": text}
    if ending:
        kind = "cut short" if ending == "done" else ending
        code = {"code": error_code} if ending == "failed" else {}
        return {"type": kind, "text": text, "reason": reason or "", "ran_out": ran_out, **code}
    if closing:
        return {"type": "closing", "reason": closing}
    if overflows is not None:
        return {"type": "compacting", "overflows": overflows, "asks_in_full": needs_full_output}
    return {"type": "asking in full" if needs_full_output else "working"}


def _kind_and_stage(prompt: str | None, script: str | None, is_handoff: bool) -> Json:
    kind = "handoff" if is_handoff else "prompt"
    if prompt is None:
        return {"kind": kind if script is None else "script", "stage": {"type": "begun"}}
    if script:
        stage = {"type": "queued script", "source": script, "input": prompt}
        return {"kind": "script", "stage": stage}
    return {"kind": kind, "stage": {"type": "queued prompt", "text": prompt}}


def _records(
    database: apsw.Connection, table: str, owner: int | None = None
) -> Iterator[tuple[int, Json]]:
    """In the order of their ids. The table may be changed meanwhile."""
    owned = "" if owner is None else f"where owner = {owner}"
    ids: list[int] = [
        id_ for (id_,) in database.execute(f"select id from {table} {owned} order by id")
    ]
    for id_ in ids:
        yield id_, decode(database.execute(f"select body from {table} where id = ?", (id_,)).get)


def _update(database: apsw.Connection, table: str, id_: int, record: Json) -> None:
    database.execute(f"update {table} set body = ? where id = ?", (encode(record), id_))
