"""What a prompt would run with. Making a plan refuses all that can be, and stores nothing.

Settings resolve: the command, the session's earlier choice, the agent definition, config.toml, the
environment, the default.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from outlay_protocol.commands import StartRun
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.budget import presets
from outlayd.budget.accounts import Account, Pool, TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.config import AgentConfig, Config
from outlayd.providers.credentials import Credentials
from outlayd.providers.finder import Finder
from outlayd.providers.models import Model
from outlayd.runs import settings
from outlayd.runs.delegation import TITLE_CHARS_MAX
from outlayd.runs.records import SessionRecord
from outlayd.runs.session import Session
from outlayd.runs.sessions import Sessions
from outlayd.runs.text import one_line
from outlayd.runs.toolbox import check_tool_names
from outlayd.tools.base import printable
from outlayd.workspace.workspace import has_sandbox

QUEUED_PROMPTS_MAX = 100


@dataclass
class Plan:
    command: StartRun
    setup: Config
    agent: AgentConfig
    session: Session | None
    directory: Path
    values: settings.Values
    agent_values: settings.Values  # not yet applied
    account: Account
    pool: Pool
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
        tree = TreeBudget(self.tree_account, self.account, self.pool).account
        tokens, nanos = (
            own.value if own.value is not None else preset.value
            for own, preset in ((self.account.tokens, tree.tokens), (self.account.usd, tree.usd))
        )
        return tokens, nanos if all(model.price for model in self.models.values()) else None


async def make(sessions: Sessions, command: StartRun) -> Plan:
    """It holds until its caller next waits."""
    path, environment = sessions.host.home.config, command.environment
    if not (command.prompt.strip() or command.script):
        raise Refusal("bad_request", "the prompt is empty")
    values, setup = settings.asked(command), config.load(path)
    earlier = sessions.get(command.session).record if command.session else None
    directory = checked_directory(earlier.directory if earlier else command.directory)
    agent = _agent(command.agent or (earlier.agent if earlier else None), setup, path)

    def chosen(field: str) -> str | None:
        sources: tuple[StartRun | SessionRecord | AgentConfig | Config | None, ...]
        sources = (command, None if command.agent else earlier, agent, setup)
        return next(filter(None, (getattr(source, field, None) for source in sources)), None)

    preset = presets.find(chosen("preset") or setup.preset, setup)
    sandboxed = await has_sandbox(sessions.host.home, command.access, directory, environment)
    finder = Finder(sessions.host.home, setup, environment, str(directory))
    model, key = await finder.resolve(chosen("model"))
    helper_model, credentials = model, {model.name: key}
    if name := chosen("helper_model"):
        helper_model, key = await finder.resolve(name)
        credentials[helper_model.name] = key

    session = sessions.get(command.session) if command.session else None
    if session and len(session.trees) > QUEUED_PROMPTS_MAX:
        raise Refusal("limit_reached", f"{session.name} already has {QUEUED_PROMPTS_MAX} queued")
    account, pool = (
        (session.account, session.pool)
        if session
        else settings.new_accounts(setup, environment, agent)
    )
    in_use = [model, helper_model, *(sessions.models_on(account) if session else ())]
    agent_values = settings.of_agent(agent, account, pool) if session and command.agent else {}
    settings.check(agent_values | values, account, pool, in_use, path)
    if session is None:
        settings.apply(values, "session", account, pool)
    policy = command.on_exhausted or agent.on_exhausted or command.default_on_exhausted
    tree_account = preset.new_account(policy)
    settings.apply_shape(values, tree_account)
    return Plan(
        command=command,
        setup=setup,
        agent=agent,
        session=session,
        directory=directory,
        values=values,
        agent_values=agent_values,
        account=account,
        pool=pool,
        tree_account=tree_account,
        model=model,
        helper_model=helper_model,
        credentials=credentials,
        sandboxed=sandboxed,
    )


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


def _agent(name: str | None, setup: Config, path: Path) -> AgentConfig:
    if name is None:
        return AgentConfig()
    if name not in setup.agents:
        known = f"it has {', '.join(setup.agents)}" if setup.agents else f"add [agents.{name}]"
        raise Refusal("bad_request", f"no agent {name!r} in {path}: {known}")
    with config.naming(f"{path}: `agents.{name}.tools`"):
        check_tool_names(setup.agents[name].tools or (), setup)
    return setup.agents[name]
