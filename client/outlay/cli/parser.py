"""The command table. A command is one function here, and a handler that it names."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NamedTuple, NoReturn, get_args

from outlay.display import text
from outlay_protocol import __version__
from outlay_protocol.status import Access, Policy

Options = Callable[[ArgumentParser], None]

ABOUT = "Runs LLM agents and their helpers under a budget that the whole tree cannot pass."
AMOUNTS = (
    "Amounts: 400k, 1.5M or 200_000 are tokens; 2usd or '$0.50' are dollars; 90s, 30min or 2h "
    "are time; off is no limit."
)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {text.inert(message)} (see `{self.prog} --help`)\n")


class _Command(NamedTuple):
    handler: str  # module.function
    help: str
    options: Options


COMMANDS: dict[str, _Command] = {}


def _command(handler: str, help: str, name: str = "") -> Callable[[Options], Options]:
    def register(options: Options) -> Options:
        COMMANDS[name or options.__name__.lstrip("_")] = _Command(handler, help, options)
        return options

    return register


def parse(arguments: list[str]) -> Namespace:
    """Only the command in hand has its parser built."""
    first = arguments[0] if arguments else "--"
    if first.startswith("--") and first not in ("--help", "--version"):
        arguments = ["chat", *arguments]
    elif " ".join(arguments[:2]) in COMMANDS:
        arguments = [" ".join(arguments[:2]), *arguments[2:]]
    elif first not in COMMANDS:
        _explain(arguments)
    command = COMMANDS[arguments[0]]
    parser = _Parser(f"outlay {arguments[0]}", description=command.help, allow_abbrev=False)
    parser.set_defaults(handler=command.handler)
    command.options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.parse_intermixed_args(arguments[1:])


def _explain(arguments: list[str]) -> NoReturn:
    """Help, the version, or why there is no such command."""
    first = arguments[0]
    group = [name for name in COMMANDS if name.startswith(f"{first} ")]
    listing = text.table([[f"  {name}", COMMANDS[name].help] for name in group or COMMANDS])
    parser = _Parser(
        "outlay",
        usage="outlay [COMMAND] [OPTIONS]",
        description=ABOUT,
        epilog=f"commands (each has --help):\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"outlay {__version__}")
    parser.parse_known_args(["--help"] if first == "help" else arguments)
    if group:
        parser.error(f"choose one of: {', '.join(group)}")
    import difflib

    near = difflib.get_close_matches(first, COMMANDS, n=1)
    hint = f"did you mean `{near[0]}`?" if near else "a prompt goes after `outlay run`"
    parser.error(f"no command {first!r}; {hint}")


def _session(parser: ArgumentParser) -> None:
    words = "an id, or `last` (the default): this directory's latest"
    parser.add_argument("session", metavar="SESSION", nargs="?", default="last", help=words)


def _named_session(parser: ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="an id, or `last`")


def _shape(parser: ArgumentParser) -> None:
    parser.epilog = AMOUNTS
    add = parser.add_argument
    add("--preset", metavar="P", help="quick, normal, deep, unlimited, or one from config.toml")
    add("--time", metavar="T", help="the most working time")
    add("--max-depth", dest="depth", metavar="N", help="how deep helpers may nest")
    add("--max-children", dest="children", metavar="N", help="the most helpers of one agent")


def _job(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--budget", metavar="A", action="append", default=[], help="in tokens, dollars, or each")
    add("--helper-budget", metavar="A", help="tokens for all helpers: 600k, or 200k-600k")
    _shape(parser)
    add("--model", metavar="M", help="provider/model")
    add("--helper-model", metavar="M", help="the model that helpers use")
    add("--access", choices=get_args(Access), help="default: ask at a terminal, else read-only")


def _work(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="what to do; `-` reads it from standard input")
    add("--script", metavar="FILE", help="run this Python script; PROMPT is then its ctx.input")
    add("--agent", metavar="NAME", help="an agent definition from config.toml")
    _job(parser)


@_command("chat.chat", "Chat, with the live tree, meter and card. Plain `outlay` does this.")
def _chat(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("--session", metavar="ID", help="open this session, or `last`")


@_command("runs.run", "Run a prompt in this directory.")
def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _work(parser)
    add(
        "--on-exhausted", choices=get_args(Policy), help="default: pause at a terminal, else finish"
    )
    add("--session", metavar="ID", help="follow up in this session, or `last`")
    add("--detach", action="store_true", help="return at once, and leave it running")


@_command("demo.demo", "See the whole story on a simulated model. It needs no key.")
def _demo(parser: ArgumentParser) -> None:
    pass


_command("runs.status", "Show a session's tree, meter and card.", "status")(_session)
_command("runs.wait", "Wait until a session's tree ends or pauses.", "wait")(_session)
_command("runs.attach", "Watch a session live, and answer its cards.", "attach")(_session)


@_command("answers.resume", "Answer a pause.")
def _resume(parser: ArgumentParser) -> None:
    _session(parser)
    parser.epilog = AMOUNTS
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--more", metavar="A", help="continue, with this much more of what ran out")
    for choice, words in {
        "continue": "continue, with each limit that ran out raised by its original size",
        "finish": "finish without helpers",
        "stop": "stop the tree",
    }.items():
        add(f"--{choice}", dest="choice", action="store_const", const=choice, help=words)
    parser.add_argument("--pause", metavar="ID", help="answer only this pause, never a later one")


@_command("answers.approve", "Allow or deny a write or a command that waits for you.")
def _approve(parser: ArgumentParser) -> None:
    words = "an approval's id, or a session that has one (default: last)"
    parser.add_argument("approval", metavar="ID", nargs="?", default="last", help=words)
    add = parser.add_mutually_exclusive_group().add_argument
    for choice, words in {"always": "allow its kind for this session", "deny": "deny it"}.items():
        add(f"--{choice}", dest="choice", action="store_const", const=choice, help=words)


@_command("answers.stop", "Stop a session's work, or one helper.")
def _stop(parser: ArgumentParser) -> None:
    _session(parser)
    parser.add_argument("--run", metavar="ID", help="only this run and its descendants")


@_command("answers.message", "Tell a working agent something. It reads it at its next step.")
def _message(parser: ArgumentParser) -> None:
    _named_session(parser)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--run", metavar="ID", help="a helper, and not the root")


@_command("money.budget", "Show or set a session's limits, or those of new sessions.")
def _budget(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("words", metavar="SESSION [A|off]", nargs="*", help="the session, and its new total")
    add("--global", dest="everywhere", action="store_true", help="for new sessions, in config.toml")
    add("--helpers", dest="helper_budget", metavar="A", help="tokens for all helpers")
    add("--floor", metavar="A", help="the smallest grant to a helper")
    add("--ceiling", metavar="A", help="the largest grant to a helper")
    _shape(parser)


_command("money.receipt", "Show where a session's money went.", "receipt")(_session)


@_command("money.models", "List the models that you can use now, with prices.")
def _models(parser: ArgumentParser) -> None:
    pass


@_command("sessions.sessions", "List this directory's sessions, the latest first.")
def _sessions(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="of every directory")
    parser.add_argument("--limit", metavar="N", type=int, default=20, help="default: 20")


@_command("sessions.fork", "Copy a session's conversation. The copy shares its budget.")
def _fork(parser: ArgumentParser) -> None:
    _session(parser)
    parser.add_argument("--at", metavar="N", type=int, help="keep only the first N prompts")


_command("sessions.handoff", "Start a fresh session from a summary.", "handoff")(_session)
_command("sessions.export", "Print a session as Markdown or JSON.", "export")(_session)
_command("sessions.delete", "Delete all that was said in a session.", "delete")(_named_session)


@_command("schedules.inbox", "Show all that waits for you, and how unattended runs fell short.")
def _inbox(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="dismiss the notices")


@_command("schedules.add", "Run a prompt or a script at set times, unattended.", "schedule add")
def _schedule_add(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cron", metavar="CRON", help="minute, hour, day, month and weekday: '0 3 * * *'; or @daily")
    add("--dir", dest="directory", metavar="D", default="", help="default: this directory")
    _work(parser)


@_command("schedules.listing", "List the schedules.", "schedule list")
def _schedule_list(parser: ArgumentParser) -> None:
    pass


@_command("schedules.remove", "Remove a schedule.", "schedule remove")
@_command("schedules.run", "Fire a schedule now.", "schedule run")
def _one_schedule(parser: ArgumentParser) -> None:
    parser.add_argument("schedule", metavar="ID")


_command("acp.acp", "Serve an editor over the Agent Client Protocol.", "acp")(_job)


@_command("daemon.daemon", "Start, stop or look at the daemon, or install it as a service.")
def _daemon(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("start", "stop", "restart", "status", "install"))
