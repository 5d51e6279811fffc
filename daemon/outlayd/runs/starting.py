"""Storing a new session or prompt. Nothing here waits, so each is stored whole."""

from pathlib import Path

from outlay_protocol import amounts
from outlay_protocol.commands import CreateSession, Handoff, StartRun
from outlay_protocol.errors import Refusal
from outlayd import clock, config
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Pool
from outlayd.providers.keys import key_variables
from outlayd.runs import history, plans, settings, variables, wording
from outlayd.runs.plans import Plan
from outlayd.runs.records import RunRecord, SessionRecord, TreeRecord
from outlayd.runs.session import Session
from outlayd.runs.sessions import Sessions
from outlayd.runs.tree import Tree


def create_session(sessions: Sessions, command: CreateSession) -> Session:
    path = sessions.host.home.config
    values, setup = settings.asked(command), config.load(path)
    settings.refuse_shape(values)
    preset = presets.find(command.preset or setup.preset, setup)
    account, pool = settings.new_accounts(setup, command.environment, config.AgentConfig())
    settings.check(values, account, pool, (), path)
    settings.apply(values, "session", account, pool)
    session = _new_session(sessions, plans.checked_directory(command.directory), account, pool)
    session.record.preset = preset.name
    return session


def handoff_prompt(sessions: Sessions, command: Handoff) -> StartRun:
    source = sessions.get(command.session)
    if not source.record.prompt_ends:
        raise Refusal("conflict", f"{source.name} has no finished prompt to hand off")
    return StartRun(
        prompt=wording.HANDOFF,
        session=source.name,
        environment=command.environment,
        on_exhausted=command.on_exhausted,
    )


def start(sessions: Sessions, plan: Plan, *, handoff: bool = False) -> Tree:
    host, command, session = sessions.host, plan.command, plan.session
    if session is None:
        session = _new_session(sessions, plan.directory, plan.account, plan.pool)
    elif handoff:
        session = history.fork(sessions, session, None)
    elif plan.values or plan.agent_values:
        with host.ledger.setting_limits(plan.account, plan.pool):
            settings.apply(plan.agent_values, "agent", plan.account, plan.pool)
            settings.apply(plan.values, "session", plan.account, plan.pool)
    record = TreeRecord(
        id=host.store.next_id("run"),
        session=session.record.id,
        account=host.ledger.save(plan.tree_account),
        prompt=command.prompt,
        script=command.script,
        handoff=handoff,
        models=plan.models,
        helper_model=plan.helper_model.name,
        instructions=plan.agent.instructions,
        tools=plan.agent.tools,
        access=command.access,
        sandboxed=plan.sandboxed,
        attended=command.attended,
        environment=variables.storable(command.environment),
        variable_digests=variables.digests_of(command.environment, plan.setup),
        key_variables=sorted(key_variables(plan.setup)),
        sandbox=plan.setup.sandbox,
        started_at=int(clock.now()),
        timeout_ms=amounts.parse_limit(plan.setup.pause_timeout, "time"),
    )
    root = RunRecord(id=record.id, title=plans.title_of(command), model=plan.model.name)
    tree = Tree(session, record, [root])
    tree.credentials = plan.credentials
    tree.variables.values = command.environment
    tree.config = plan.setup
    tree.claimed.set()
    tree.save()
    tree.root.save()
    _remember(session, command, root)
    host.store.set_live(record.id, True)
    host.ledger.set_slots(plan.setup.parallel)
    sessions.launch(tree)
    return tree


def _remember(session: Session, command: StartRun, root: RunRecord) -> None:
    record = session.record
    for field in ("agent", "preset", "model", "helper_model"):
        if command.agent or getattr(command, field):
            setattr(record, field, getattr(command, field))
    record.title = record.title or root.title
    if not session.trees:
        record.last_tree = root.id
    session.save()


def _new_session(sessions: Sessions, directory: Path, account: Account, pool: Pool) -> Session:
    record = SessionRecord(
        id=sessions.host.store.next_id("session"),
        directory=str(directory),
        title="",
        account=sessions.host.ledger.save(account),
        pool=sessions.host.ledger.save(pool),
        updated_at=0,
    )
    return sessions.add(record)
