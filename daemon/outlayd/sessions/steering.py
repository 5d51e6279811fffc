"""What a person does to a session while it works: limits, messages, stops and answers."""

from outlay_protocol import events
from outlay_protocol.commands import SendMessage, SetTokenBudget
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd import config
from outlayd.agent.run import Run
from outlayd.agent.tree import Tree
from outlayd.budget import presets
from outlayd.budget.settings import Setting
from outlayd.ids import Kind, id_of, unknown
from outlayd.metering.ledger import Ledger
from outlayd.questions.questions import QuestionRecord
from outlayd.sessions import settings
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.store.store import Store

MAIL_MAX = 100
_STOPPED = "the user stopped it"
_WITHDRAWN = "was withdrawn, as nothing waits for it any more"
_OUTCOMES = {"open": _WITHDRAWN, "withdrawn": _WITHDRAWN, "timed_out": "timed out"}


class Steering:
    def __init__(self, sessions: Sessions, ledger: Ledger, home: Home, store: Store) -> None:
        self._sessions = sessions
        self._ledger = ledger
        self._home = home
        self._store = store

    def set_limits(self, session: Session, command: SetTokenBudget) -> None:
        path = self._home.config
        values = settings.asked(command)
        in_use = self._sessions.models_on(session.account)
        settings.check(values, session.account, session.pool, in_use, path)
        preset = presets.find(command.preset, config.load(path)) if command.preset else None
        if not session.trees:
            settings.refuse_limits_of_a_tree(values)
        changes = settings.describe(values) | ({"preset": preset.name} if preset else {})
        if not changes:
            return
        told = ", ".join(f"{field} {value}" for field, value in changes.items())
        session.feed.emit(events.BudgetChanged(told))
        trees = [tree.spender.budget.account for tree in session.trees]
        setting = Setting(values, "session")
        self._ledger.set_limits([setting], session.account, session.pool, trees, preset)
        session.choose_preset(command.preset)

    async def open_question(self, kind: Kind, name: str) -> tuple[Session, Tree, QuestionRecord]:
        """A second answer is told what won."""
        id_ = id_of(kind, name)
        stored = self._store.get("questions", id_, QuestionRecord)
        if stored is None or stored.name != name:
            raise unknown(kind, name)
        session = self._sessions.by_id(stored.session)
        await session.until_resumed()
        for tree in session.trees:
            if id_ in tree.questions.open:
                return session, tree, tree.questions.open[id_]
        await self._store.commit_unless_stuck()
        outcome = self._store.require("questions", id_, QuestionRecord).outcome
        told = _OUTCOMES.get(outcome, f"was already answered: {outcome}")
        if kind == "pause":
            raise Refusal("pause_already_answered", f"pause {name} {told}")
        raise Refusal("approval_already_answered", f"approval {name} {told}")


def send_message(session: Session, command: SendMessage) -> Tree:
    if not command.text.strip():
        raise Refusal("bad_request", "the message is empty")
    if not session.trees:
        remedy = f"send a prompt with `outlay run --session {session.name}`"
        raise Refusal("conflict", f"{session.name} is not working: {remedy}")
    tree, run = _live_run(session, command.run or session.trees[0].root.name)
    if tree.is_script(run):
        raise Refusal("conflict", f"{run.name} is a script, and reads no messages; name a helper")
    if len(run.record.mail) >= MAIL_MAX:
        raise Refusal("limit_reached", f"{run.name} already has {MAIL_MAX} unread messages")
    run.deliver(command.text)
    return tree


def stop_run(session: Session, name: str) -> Tree:
    tree, run = _live_run(session, name)
    tree.stop(run, _STOPPED)
    return tree


def stop_all(session: Session) -> None:
    for tree in session.trees:
        tree.stop(tree.root, _STOPPED)


def _live_run(session: Session, name: str) -> tuple[Tree, Run]:
    id_ = id_of("run", name)
    for tree in session.trees:
        if id_ in tree.live:
            return tree, tree.live[id_]
    raise Refusal("not_found", f"{session.name} has no live run {name!r}")
