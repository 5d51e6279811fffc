"""What a prompt would run with. Making a plan refuses all that can be, and stores nothing.

Settings resolve: the command, the session's earlier choice, the agent definition, config.toml, the
environment, the default.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from outlay_protocol.commands import StartRun
from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd import config
from outlayd.agent.records import TITLE_CHARS_MAX
from outlayd.agent.tools import table
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Pool, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.budget.settings import Setting
from outlayd.config import AgentConfig, Config
from outlayd.providers.credentials import Credentials
from outlayd.providers.finder import Finder
from outlayd.providers.models import Model
from outlayd.sessions import settings
from outlayd.sessions.session import Session
from outlayd.sessions.sessions import Sessions
from outlayd.text import one_line
from outlayd.tools.base import printable
from outlayd.workspace.workspace import has_sandbox

QUEUED_PROMPTS_MAX = 100


@dataclass(frozen=True)
class NewSession:
    """Its accounts are not in the ledger yet."""

    directory: Path
    account: Account
    pool: Pool


@dataclass(frozen=True)
class Plan:
    command: StartRun
    config: Config
    agent: AgentConfig
    session: Session | NewSession
    changes: list[Setting]  # to the limits of a session that exists
    tree_account: TreeAccount
    model: Model
    helper_model: Model
    credentials: dict[str, Credentials]
    sandboxed: bool

    @property
    def models(self) -> dict[str, Model]:
        return {model.name: model for model in (self.model, self.helper_model)}

    def most(self) -> tuple[int | None, int | None]:
        """Tokens and nanodollars that a new session could spend. None is no limit, or unknown."""
        own = self.session.account
        preset = TreeBudget(self.tree_account, own, self.session.pool).account
        tokens = preset.tokens.value if own.tokens.value is None else own.tokens.value
        nanos = preset.usd.value if own.usd.value is None else own.usd.value
        return tokens, nanos if all(model.price for model in self.models.values()) else None


class Planner:
    def __init__(self, sessions: Sessions, home: Home) -> None:
        self._sessions = sessions
        self._home = home

    async def plan(self, command: StartRun) -> Plan:
        """The caller must start it before it next waits, as sessions may change meanwhile."""
        path = self._home.config
        environment = command.environment
        if not (command.prompt.strip() or command.script):
            raise Refusal("bad_request", "the prompt is empty")
        asked = Setting(settings.asked(command), "session")
        current = config.load(path)
        earlier = self._sessions.get(command.session).record if command.session else None
        directory = checked_directory(earlier.directory if earlier else command.directory)
        agent = _agent(command.agent or (earlier.agent if earlier else None), current, path)
        # Naming an agent sets the session's earlier choices aside.
        sources = (command, None if command.agent else earlier, agent, current)

        preset = presets.find(first_choice("preset", sources) or current.preset, current)
        sandboxed = await has_sandbox(self._home, command.access, directory, environment)
        finder = Finder(self._home, current, environment, str(directory))
        model, key = await finder.resolve(first_choice("model", sources))
        credentials = {model.name: key}
        helper_model = model
        if name := first_choice("helper_model", sources):
            helper_model, key = await finder.resolve(name)
            credentials[helper_model.name] = key

        session: Session | NewSession
        if command.session:
            session = self._sessions.get(command.session)
            changes = self._changes_to(session, command, agent, asked, [model, helper_model])
        else:
            accounts = settings.new_accounts(
                current, environment, agent, asked, [model, helper_model], path
            )
            session = NewSession(directory, *accounts)
            changes = []
        policy = command.on_exhausted or agent.on_exhausted or command.default_on_exhausted
        tree_account = preset.new_account(policy)
        asked.apply_to_tree(tree_account)
        return Plan(
            command=command,
            config=current,
            agent=agent,
            session=session,
            changes=changes,
            tree_account=tree_account,
            model=model,
            helper_model=helper_model,
            credentials=credentials,
            sandboxed=sandboxed,
        )

    def _changes_to(
        self,
        session: Session,
        command: StartRun,
        agent: AgentConfig,
        asked: Setting,
        models: list[Model],
    ) -> list[Setting]:
        if len(session.trees) > QUEUED_PROMPTS_MAX:
            raise Refusal(
                "limit_reached", f"{session.name} already has {QUEUED_PROMPTS_MAX} queued"
            )
        of_agent = settings.of_agent(agent, session.account, session.pool) if command.agent else {}
        in_use = [*models, *self._sessions.models_on(session.account)]
        values = of_agent | asked.values
        settings.check(values, session.account, session.pool, in_use, self._home.config)
        return [Setting(of_agent, "agent"), asked] if values else []


def first_choice(field: str, sources: Iterable[object]) -> str | None:
    return next(filter(None, (getattr(source, field, None) for source in sources)), None)


def title_of(command: StartRun) -> str:
    script = (command.script or "").strip().partition("\n")[0].strip("#\"' ")
    return one_line(command.prompt.strip() or f"Script: {script}", TITLE_CHARS_MAX)


def checked_directory(path: str | None) -> Path:
    if path is None:
        raise Refusal("bad_request", "give a `directory` for a new session, or a `session`")
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise Refusal("bad_request", f"{path[:300]!r} is not the absolute path of a directory")
    real = Path(path).resolve()
    if printable(str(real)) != str(real):
        raise Refusal("bad_request", f"the name of {printable(str(real))} is not UTF-8")
    return real


def _agent(name: str | None, current: Config, path: Path) -> AgentConfig:
    if name is None:
        return AgentConfig()
    if name not in current.agents:
        known = f"it has {', '.join(current.agents)}" if current.agents else f"add [agents.{name}]"
        raise Refusal("bad_request", f"no agent {name!r} in {path}: {known}")
    with config.naming(f"{path}: `agents.{name}.tools`"):
        table.check_names(current.agents[name].tools or (), current.mcp)
    return current.agents[name]
