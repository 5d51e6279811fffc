"""Storing a new session or prompt. Nothing here waits, so each is stored whole."""

from typing import Literal

from outlay_protocol import amounts
from outlay_protocol.commands import CreateSession, Handoff, StartRun
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd import clock, config
from outlayd.agent import wording
from outlayd.agent.records import QueuedPrompt, QueuedScript, RunRecord, TreeRecord
from outlayd.agent.tree import Tree
from outlayd.budget import presets
from outlayd.budget.settings import Setting
from outlayd.metering.ledger import Ledger
from outlayd.providers.keys import key_variables
from outlayd.sessions import plans, settings, variables
from outlayd.sessions.history import History
from outlayd.sessions.lifetime import Lifetimes
from outlayd.sessions.plans import NewSession, Plan
from outlayd.sessions.session import Session, SessionRecord
from outlayd.sessions.sessions import Sessions
from outlayd.sessions.trees import TreeBuilder
from outlayd.store.store import Store


class Starter:
    def __init__(
        self,
        sessions: Sessions,
        history: History,
        builder: TreeBuilder,
        lifetimes: Lifetimes,
        ledger: Ledger,
        home: Home,
        store: Store,
    ) -> None:
        self._sessions = sessions
        self._history = history
        self._builder = builder
        self._lifetimes = lifetimes
        self._ledger = ledger
        self._home = home
        self._store = store

    def create_session(self, command: CreateSession) -> Session:
        path = self._home.config
        asked = Setting(settings.asked(command), "session")
        current = config.load(path)
        settings.refuse_limits_of_a_tree(asked.values)
        preset = presets.find(command.preset or current.preset, current)
        no_agent = config.AgentConfig()
        accounts = settings.new_accounts(current, command.environment, no_agent, asked, (), path)
        session = self._store_new(NewSession(plans.checked_directory(command.directory), *accounts))
        session.choose_preset(preset.name)
        return session

    def start(self, plan: Plan) -> tuple[Session, Tree]:
        session = plan.session
        if isinstance(session, NewSession):
            session = self._store_new(session)
        elif plan.changes:
            self._ledger.set_limits(plan.changes, session.account, session.pool)
        return session, self._launch(session, plan, "script" if plan.command.script else "prompt")

    def prompt_for(self, command: Handoff) -> StartRun:
        """To be planned, and then given to `hand_off`."""
        source = self._sessions.get(command.session)
        if not source.record.prompt_ends:
            raise Refusal("conflict", f"{source.name} has no finished prompt to hand off")
        return StartRun(
            prompt=wording.HANDOFF,
            session=source.name,
            environment=command.environment,
            on_exhausted=command.on_exhausted,
        )

    def hand_off(self, plan: Plan) -> tuple[Session, Tree]:
        assert isinstance(plan.session, Session)
        fork = self._history.fork(plan.session, None)
        return fork, self._launch(fork, plan, "handoff")

    def _launch(
        self, session: Session, plan: Plan, kind: Literal["prompt", "script", "handoff"]
    ) -> Tree:
        command = plan.command
        environment = command.environment
        script = command.script
        record = TreeRecord(
            id=self._store.next_id("run"),
            session=session.record.id,
            account=self._ledger.open_account(plan.tree_account),
            kind=kind,
            stage=QueuedScript(script, command.prompt) if script else QueuedPrompt(command.prompt),
            started_at=int(clock.now()),
            models=plan.models,
            helper_model=plan.helper_model.name,
            instructions=plan.agent.instructions,
            tools=plan.agent.tools,
            access=command.access,
            sandboxed=plan.sandboxed,
            sandbox=plan.config.sandbox,
            attended=command.attended,
            environment=variables.storable(environment),
            variable_digests=variables.digests_of(environment, plan.config),
            key_variables=sorted(key_variables(plan.config)),
            timeout_ms=amounts.parse_limit(plan.config.pause_timeout, "time"),
        )
        root = RunRecord(id=record.id, title=plans.title_of(command), model=plan.model.name)
        session.take_prompt(command, root.title, record.id)
        self._ledger.set_slots(plan.config.parallel)
        tree = self._builder.new(session, record, root, environment, plan.credentials)
        self._lifetimes.launch(session, tree, plan.config)
        return tree

    def _store_new(self, new: NewSession) -> Session:
        record = SessionRecord(
            id=self._store.next_id("session"),
            directory=str(new.directory),
            title="",
            account=self._ledger.open_account(new.account),
            pool=self._ledger.open_account(new.pool),
            updated_at=int(clock.now()),
        )
        return self._sessions.add(record)
