"""`outlay chat`. What the options can get wrong is refused before the screen is taken over."""

import sys

from outlay import AsyncClient
from outlay.cli.context import Context, tell
from outlay.cli.job import for_many_prompts
from outlay.errors import usage
from outlay.tui.chat import Chat, Job
from outlay_protocol.commands import GetStatus, SetTokenBudget


def chat(context: Context) -> None:
    options = context.options
    if options.json or not (context.at_terminal and sys.stdout.isatty()):
        raise usage("the chat needs a terminal, and prints no JSON; use `outlay run PROMPT`")
    budget, template = for_many_prompts(options)
    job = Job(context.directory, budget, template)
    if options.session:
        status = context.call(GetStatus(session=context.session()))
        if budget:
            context.call(SetTokenBudget(session=status.session, **budget))
    else:
        status = context.call(job.new_session())

    from outlay.tui.app import ChatApp

    app = ChatApp(Chat(AsyncClient(context.client.home), job, status))
    app.run()
    if app.return_code:
        raise SystemExit(app.return_code)
    if (status := app.chat.status).run:
        left = f"Left it {status.state}. " if app.chat.working else ""
        tell(f"{left}`outlay --session {status.session}` comes back.")
