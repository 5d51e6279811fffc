"""What a person can send: a prompt, or one of the slash commands in this table."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from rich.table import Table
from rich.text import Text

from outlay.display import drawing, limits, sessions, text
from outlay.errors import usage
from outlay.tui import blocks
from outlay.tui.chat import Chat
from outlay_protocol import commands
from outlay_protocol.status import Status

SESSIONS_MAX = 200
KEYS = {
    "Enter": "Send. While it works, the prompt queues",
    "Ctrl+J": "A new line; so is \\ before Enter",
    "Shift+Tab": "Go to the card",
    "Ctrl+T": "Go to the tree, to open, message or stop a helper",
    "Esc Esc": "Stop the work",
    "PgUp PgDn": "Scroll",
    "Ctrl+O": "Unfold long diffs and results",
    "Ctrl+Q": "Quit, and leave the work running",
}


class App(Protocol):
    """What a command needs of the app that runs it."""

    chat: Chat

    def open(self, status: Status) -> None: ...
    def add(self, block: blocks.Block) -> None: ...
    def say(self, words: str) -> None: ...
    def exit(self) -> None: ...
    async def check_models(self, *names: str) -> None: ...
    async def pick(self, title: str, rows: list[list[str]], current: str | None) -> int: ...


Handler = Callable[[App, str], Awaitable[None]]


class Command(NamedTuple):
    arguments: str
    help: str
    handler: Handler


COMMANDS: dict[str, Command] = {}


def _command(arguments: str, help: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COMMANDS[handler.__name__.replace("_", "/")] = Command(arguments, help, handler)
        return handler

    return register


async def obey(app: App, words: str) -> None:
    """A path such as /etc/hosts starts a prompt, and so does a space."""
    found = re.fullmatch(r"(/[a-z]*)(?:\s+(.*))?", words, re.DOTALL)
    if not found:
        status = await app.chat.call(app.chat.job.start(app.chat.session, words))
        if app.chat.working and app.chat.status.run != status.run:
            root = status.runs[0]
            app.chat.history.queued[root.id] = root.title
            app.add(blocks.remark(f"Queued: {root.title}"))
        return
    name = found[1]
    argument = (found[2] or "").strip()
    if name not in COMMANDS:
        raise usage(f"there is no {name}; /help lists the commands")
    command = COMMANDS[name]
    required = command.arguments[:1].isalpha()
    if (argument and not command.arguments) or (required and not argument):
        raise usage(f"write {name} {command.arguments}".strip())
    await command.handler(app, argument)


def listing(rows: dict[str, str]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="blue", no_wrap=True)
    for name, words in rows.items():
        grid.add_row(Text(name), Text(words, "dim"))
    return grid


def described(names: list[str]) -> dict[str, str]:
    return {f"{name} {COMMANDS[name].arguments}": COMMANDS[name].help for name in names}


@_command("[LIMIT] [A]", "Show limits, or set one: 400k, 2usd, off, helpers 1m")
async def _budget(app: App, argument: str) -> None:
    chat = app.chat
    words = argument.split()
    if not words:
        status = await chat.call(commands.GetStatus(session=chat.session))
        limits.anticipate(status, chat.job.template)
        app.add(blocks.shown(Text(limits.table(status.budget))))
        return
    await chat.call(commands.SetTokenBudget(session=chat.session, **limits.typed_fields(words)))


@_command("NAME", "Use quick, normal, deep, unlimited, or your own")
async def _preset(app: App, name: str) -> None:
    await app.chat.call(commands.SetTokenBudget(session=app.chat.session, preset=name))


@_command("[NAME]", "Pick the model for the next prompts")
async def _model(app: App, name: str) -> None:
    if not name:
        models = (await app.chat.call(commands.ListModels())).models
        names = [model.name for model in models]
        rows = [
            [
                model.name,
                f"{text.dollars(model.input_usd)} in, {text.dollars(model.output_usd)} out per 1m"
                if model.input_usd
                else text.dollars(None),
                f"{text.tokens(model.context_tokens)} context" if model.context_tokens else "",
            ]
            for model in models
        ]
        name = names[await app.pick("Models", rows, app.chat.model)]
    app.chat.job.template.model = name
    app.add(blocks.remark(f"The next prompts go to {name}."))
    await app.check_models(name)


@_command("TEXT", "Message the working agent, without queueing")
async def _tell(app: App, words: str) -> None:
    if not app.chat.working:
        raise usage("nothing is working, so send it as a prompt")
    await app.chat.call(commands.SendMessage(session=app.chat.session, text=words))
    app.add(blocks.prompt(words))


@_command("", "Stop the work, and the prompts queued behind it")
async def _stop(app: App, _: str) -> None:
    await app.chat.call(commands.Stop(session=app.chat.session))


@_command("", "Show where the money went")
async def _receipt(app: App, _: str) -> None:
    bill = await app.chat.call(commands.GetReceipt(session=app.chat.session))
    app.add(blocks.shown(drawing.receipt_table(bill)))


@_command("[N]", "Copy this session, or its first N prompts; one budget")
async def _fork(app: App, prompts: str) -> None:
    if not re.fullmatch("[0-9]{0,9}", prompts):
        raise usage("write /fork, or how many prompts to keep: /fork 2")
    source = app.chat.session
    app.open(
        await app.chat.call(commands.Fork(session=source, at=int(prompts) if prompts else None))
    )
    app.add(blocks.remark(f"This is a fork of {source}, on the same budget."))


@_command("", "Go on in a fresh session, from a summary; one budget")
async def _handoff(app: App, _: str) -> None:
    source = app.chat.session
    app.open(await app.chat.call(commands.Handoff(session=source)))
    app.say(f"Handed off from {source}, on the same budget.")


@_command("", "Start a session with a budget of its own")
async def _new(app: App, _: str) -> None:
    app.open(await app.chat.call(app.chat.job.new_session()))


@_command("[all]", "Open a session of this directory, or of any")
async def _sessions(app: App, where: str) -> None:
    if where not in ("", "all"):
        raise usage("write /sessions or /sessions all")
    chat = app.chat
    directory = None if where else chat.job.directory
    found = (
        await chat.call(commands.ListSessions(directory=directory, limit=SESSIONS_MAX))
    ).sessions
    if not found:
        app.say("No sessions." if where else "No sessions here; /sessions all lists every one.")
        return
    rows = [sessions.row(one, with_directory=bool(where)) for one in found]
    chosen = found[await app.pick("Sessions", rows, chat.session)]
    app.open(await chat.call(commands.GetStatus(session=chosen.session)))


@_command("", "List the commands and keys")
async def _help(app: App, _: str) -> None:
    app.add(blocks.shown(listing(described(list(COMMANDS)) | {"": ""} | KEYS)))


@_command("", "Quit, and leave the work running")
async def _quit(app: App, _: str) -> None:
    app.exit()
