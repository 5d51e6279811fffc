"""Starting a prompt, and following it."""

import os
import sys
from contextlib import suppress
from functools import partial

from outlay import NotFound
from outlay.cli import job
from outlay.cli.context import STOPPED, Context, exit_code, print_json, tell
from outlay.cli.foreground.interrupts import repeated_interrupts
from outlay.cli.foreground.narration import narrating
from outlay.display import cards, tree
from outlay_protocol.commands import Attach, Detach, GetStatus, StartRun, Stop, Wait
from outlay_protocol.events import StatusUpdate, TextDelta
from outlay_protocol.status import Status

ROWS_MAX = 40


def run(context: Context) -> int:
    options = context.options
    work = job.work(options)
    if options.prompt == "-" and os.isatty(2):  # the pipe is spent, and the person is still there
        with suppress(OSError), open("/dev/tty", "rb") as keyboard:
            os.dup2(keyboard.fileno(), 0)
    terminal = context.at_terminal
    if terminal and "0" in options.budget:
        tell("The budget is 0. For dollars write 10usd, as the shell eats an unquoted $10.")
    command = StartRun(
        directory=None if options.session else context.directory,
        session=options.session and context.session(),
        on_exhausted=options.on_exhausted,
        default_on_exhausted="pause" if terminal else "finish",
        access=options.access or ("ask" if terminal else "read-only"),
        attended=terminal or options.detach or options.on_exhausted == "pause",
        stop_on_disconnect=not options.detach,
        **work,
    )
    if options.detach:
        context.report(context.call(command), lambda started: started.session)
        return 0
    started = None
    try:
        with repeated_interrupts():
            started = context.call(command)
            return _follow_to_end(context, started)
    except KeyboardInterrupt:
        if started is None:
            return STOPPED  # if it had started, the lost connection stops it
    with suppress(NotFound):
        context.call(Stop(session=started.session, run=started.run))
    return conclude(context, context.call(Wait(session=started.session, run=started.run)))


def _follow_to_end(context: Context, status: Status) -> int:
    session = status.session
    root = status.run
    terminal = context.at_terminal
    if terminal:
        context.call(Detach(session=session))  # closing a terminal leaves it running
    if terminal and not context.options.json:
        from outlay.cli.foreground.live import watch

        return watch(context.client, session, root)
    with narrating(context, status):
        status = context.call(Wait(session=session, run=root, stop_on_disconnect=not terminal))
    return conclude(context, status)


def wait(context: Context) -> int:
    session = context.session()
    for lacking in context.call(GetStatus(session=session)).runs:
        if lacking.waiting_for == "key":
            tell(f"{lacking.id} {tree.doing(lacking)}")
            break
    return conclude(context, context.call(Wait(session=session)))


def attach(context: Context) -> int:
    if not context.at_terminal or context.options.json:
        return _print_events(context)
    from outlay.cli.foreground.live import watch

    return watch(context.client, context.session(), None)


def status(context: Context) -> None:
    context.report(context.call(GetStatus(session=context.session())), _in_full)


def conclude(context: Context, status: Status) -> int:
    """Standard output gets only the work, so that it can be piped."""
    context.report(status, partial(cards.work, whole=not sys.stdout.isatty()))
    if not context.options.json:
        sys.stdout.flush()
        tell("\n".join([*cards.remarks(status), cards.summary(status), *_questions(status)]))
    return exit_code(status)


def _questions(status: Status) -> list[str]:
    pause = [cards.pause_text(status.pause)] if status.pause else []
    return [f"\n{card}" for card in (*pause, *map(cards.approval_text, status.approvals))]


def _in_full(status: Status) -> str:
    parts = [cards.summary(status), tree.lines(status.runs, ROWS_MAX)]
    if status.access == "full" or (status.access == "ask" and not status.sandboxed):
        parts.append("Commands run with no sandbox, so they can reach Outlay's own settings.")
    work = cards.work(status)
    parts += [*cards.remarks(status), work and f"\n{work}", *_questions(status)]
    return "\n".join(filter(None, parts)).rstrip()


def _print_events(context: Context) -> int:
    """With no terminal: every stored event as a JSON line, until the tree ends or pauses."""
    context.options.json = True  # for a refusal too
    with context.client.follow(Attach(session=context.session(), after=0)) as events:
        for event in events:
            if isinstance(event, StatusUpdate):
                if event.status.state != "running":
                    break
            elif not isinstance(event, TextDelta):
                print_json({"seq": events.seq, "event": event})
        return exit_code(events.status)
