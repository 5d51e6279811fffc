"""Listing, copying and deleting sessions."""

from outlay.cli.context import Context, exit_code, tell
from outlay.cli.runs import conclude
from outlay.display import text, transcript
from outlay.display.sessions import row
from outlay_protocol import commands


def sessions(context: Context) -> None:
    options = context.options

    def listing(found: commands.Sessions) -> str:
        if not found.sessions:
            return "No sessions." if options.all else "No sessions here; --all lists every one."
        return text.table([row(one, with_directory=options.all) for one in found.sessions])

    directory = None if options.all else context.directory
    command = commands.ListSessions(directory=directory, limit=options.limit)
    context.report(context.call(command), listing)


def fork(context: Context) -> None:
    status = context.call(commands.Fork(session=context.session(), at=context.options.at))
    context.report(status, lambda _: status.session)


def handoff(context: Context) -> int:
    status = context.call(commands.Handoff(session=context.session()))
    status = context.call(commands.Wait(session=status.session, run=status.run))
    if context.options.json or status.state != "done":
        return conclude(context, status)
    tell(text.inert(status.answer or ""))
    print(status.session)
    return exit_code(status)


def export(context: Context) -> None:
    exported = context.call(commands.ExportSession(session=context.session()))
    context.report(exported, transcript.markdown)


def delete(context: Context) -> None:
    session = context.session()
    done = context.call(commands.DeleteSession(session=session))
    context.report(done, lambda _: f"Deleted {session}.")
