"""Starting a prompt. All that can be refused is checked before anything is stored."""

from pathlib import Path

from outlay_protocol import amounts
from outlay_protocol.commands import CreateSession, Handoff, StartRun
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.budget import presets
from outlayd.providers.models import resolve
from outlayd.runs import settings, wording
from outlayd.runs.delegation import TITLE_CHARS_MAX
from outlayd.runs.records import RunRecord, TreeRecord
from outlayd.runs.run import one_line
from outlayd.runs.session import Session
from outlayd.runs.sessions import Sessions
from outlayd.runs.tree import Tree
from outlayd.tools import sandbox

QUEUED_PROMPTS_MAX = 100
# Stored, for commands to run with after a restart. None of them holds a secret.
_KEPT_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "JAVA_HOME", "GOPATH", "CARGO_HOME"),
)


def create_session(sessions: Sessions, command: CreateSession) -> Session:
    path = sessions.host.home.config
    values, setup = settings.asked(command), config.load(path)
    settings.refuse_shape(values)
    presets.find(command.preset or setup.preset, setup)
    account, pool = settings.new_accounts(setup, command.environment)
    settings.check(values, account, pool, (), path)
    settings.apply(values, "session", account, pool)
    session = sessions.create(_directory(command.directory), account, pool)
    session.record.preset = command.preset
    return session


async def start_handoff(sessions: Sessions, command: Handoff) -> Tree:
    source = sessions.get(command.session)
    if not source.record.prompt_ends:
        raise Refusal("conflict", f"{source.name} has no finished prompt to hand off")
    start = StartRun(
        prompt=wording.HANDOFF,
        session=source.name,
        environment=command.environment,
        on_exhausted=command.on_exhausted,
    )
    return await start_run(sessions, start, handoff=True)


async def start_run(sessions: Sessions, command: StartRun, *, handoff: bool = False) -> Tree:
    host, environment = sessions.host, command.environment
    if not command.prompt.strip():
        raise Refusal("bad_request", "the prompt is empty")
    values = settings.asked(command)
    setup = config.load(host.home.config)
    earlier = sessions.get(command.session).record if command.session else None
    directory = _directory(earlier.directory if earlier else command.directory)
    preset = presets.find(command.preset or (earlier and earlier.preset) or setup.preset, setup)

    name = command.model or (earlier and earlier.model) or setup.model
    model, credentials = await resolve(
        name or environment.get("OUTLAY_MODEL") or None, setup, environment, host.home.config
    )
    models, keys = {model.name: model}, {model.name: credentials}
    helper = model
    if name := command.helper_model or (earlier and earlier.helper_model) or setup.helper_model:
        helper, credentials = await resolve(name, setup, environment, host.home.config)
        models[helper.name], keys[helper.name] = helper, credentials
    sandboxed = command.access in ("ask", "workspace") and await sandbox.available()
    if command.access == "workspace" and not sandboxed:
        raise Refusal(
            "no_sandbox",
            "access `workspace` needs a working bubblewrap (bwrap): install it, or use `ask`",
        )

    # Nothing is awaited from here on, so what is checked still holds when it is stored.
    title = one_line(command.prompt, TITLE_CHARS_MAX)
    session = sessions.get(command.session) if command.session else None
    account, pool = (
        (session.account, session.pool) if session else settings.new_accounts(setup, environment)
    )
    if session and len(session.trees) > QUEUED_PROMPTS_MAX:
        raise Refusal("limit_reached", f"{session.name} already has {QUEUED_PROMPTS_MAX} queued")
    in_use = [*models.values(), *sessions.models_on(account)]
    settings.check(values, account, pool, in_use, host.home.config)
    if session is None:
        session = sessions.create(directory, account, pool)
    elif handoff:
        session = sessions.fork(session, None)
    if values:
        with host.ledger.setting_limits(account, pool):
            settings.apply(values, "session", account, pool)
    tree_account = preset.new_account(command.on_exhausted or command.default_on_exhausted)
    settings.apply_shape(values, tree_account)

    record = TreeRecord(
        id=host.store.next_id("run"),
        session=session.record.id,
        account=host.ledger.save(tree_account),
        prompt=command.prompt,
        handoff=handoff,
        models=models,
        helper_model=helper.name,
        access=command.access,
        sandboxed=sandboxed,
        attended=command.attended,
        environment={name: environment[name] for name in _KEPT_VARIABLES if name in environment},
        timeout_ms=amounts.parse_limit(setup.pause_timeout, "time"),
    )
    tree = Tree(session, record, [RunRecord(id=record.id, title=title, model=model.name)])
    tree.credentials, tree.environment = keys, environment
    tree.save()
    tree.root.save()
    session.record.title = session.record.title or title
    _remember(session, command, record.id)
    host.store.set_live(record.id, True)
    host.ledger.set_slots(setup.parallel)
    sessions.launch(tree)
    return tree


def _directory(path: str | None) -> Path:
    if path is None:
        raise Refusal("bad_request", "give a `directory` for a new session, or a `session`")
    try:
        if Path(path).is_absolute() and Path(path).is_dir():
            return Path(path).resolve()
    except OSError:
        pass
    raise Refusal("bad_request", f"{path[:300]!r} is not the absolute path of a directory")


def _remember(session: Session, command: StartRun, tree: int) -> None:
    record = session.record
    record.preset = command.preset or record.preset
    record.model = command.model or record.model
    record.helper_model = command.helper_model or record.helper_model
    record.last_tree = tree
    session.save()
