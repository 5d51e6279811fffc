"""What a person does to a session while it works: sets limits, sends messages, and answers."""

from outlay_protocol import events
from outlay_protocol.commands import SendMessage, SetTokenBudget
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.budget import presets
from outlayd.runs import settings
from outlayd.runs.records import Kind, QuestionRecord, id_of, unknown
from outlayd.runs.session import Session
from outlayd.runs.sessions import Sessions
from outlayd.runs.tree import Tree

MAIL_MAX = 100
_OUTCOMES = {
    "withdrawn": "was withdrawn, as nothing waits for it any more",
    "timed_out": "timed out",
}


def set_limits(sessions: Sessions, session: Session, command: SetTokenBudget) -> None:
    values, path = settings.asked(command), session.host.home.config
    account, pool = session.account, session.pool
    settings.check(values, account, pool, sessions.models_on(account), path)
    preset = presets.find(command.preset, config.load(path)) if command.preset else None
    if not session.trees:
        settings.refuse_shape(values)
    changes = settings.describe(values) | ({"preset": preset.name} if preset else {})
    if not changes:
        return
    told = ", ".join(f"{field} {value}" for field, value in changes.items())
    session.feed.emit(events.BudgetChanged(told))
    trees = [tree.budget.account for tree in session.trees]
    with session.host.ledger.setting_limits(account, pool, *trees):
        settings.apply(values, "session", account, pool)
        for tree in trees:
            if preset:
                preset.apply(tree)
            settings.apply_shape(values, tree)
    session.record.preset = command.preset or session.record.preset
    session.save()


def send_message(sessions: Sessions, session: Session, command: SendMessage) -> Tree:
    if not command.text.strip():
        raise Refusal("bad_request", "the message is empty")
    if not session.trees:
        remedy = f"send a prompt with `outlay run --session {session.name}`"
        raise Refusal("conflict", f"{session.name} is not working: {remedy}")
    run = sessions.live_run(session, command.run or session.trees[0].root.name)
    if run.is_script:
        raise Refusal("conflict", f"{run.name} is a script, and reads no messages; name a helper")
    if len(run.record.mail) >= MAIL_MAX:
        raise Refusal("limit_reached", f"{run.name} already has {MAIL_MAX} unread messages")
    run.record.mail.append(command.text)
    run.save()
    return run.tree


async def open_question(sessions: Sessions, kind: Kind, name: str) -> tuple[Tree, QuestionRecord]:
    """A second answer is told what won."""
    id_, store = id_of(kind, name), sessions.host.store
    question = store.get("questions", id_, QuestionRecord)
    if question is None or (kind == "approval") != bool(question.asks):
        raise unknown(kind, name)
    session = await sessions.resumed(sessions.by_id(question.session))
    for tree in session.trees:
        if id_ in tree.questions.open:
            return tree, tree.questions.open[id_]
    await store.commit_unless_stuck()
    outcome = store.require("questions", id_, QuestionRecord).outcome or "withdrawn"
    told = _OUTCOMES.get(outcome, f"was already answered: {outcome}")
    if kind == "pause":
        raise Refusal("pause_already_answered", f"pause {name} {told}")
    raise Refusal("approval_already_answered", f"approval {name} {told}")
