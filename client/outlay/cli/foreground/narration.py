"""With no live view: a script's log and each retry, on standard error, while a command waits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from outlay import Client, OutlayError
from outlay.cli.context import Context, tell
from outlay.display import cards, text
from outlay_protocol import events
from outlay_protocol.commands import Attach
from outlay_protocol.status import Status

LAST_WORDS_S = 1


@contextmanager
def narrating(context: Context, status: Status) -> Iterator[None]:
    def narrate() -> None:
        client = Client(context.client.home, environment={}, start=False)
        with suppress(OutlayError), client.follow(attach) as stream:
            for event in stream:
                match event:
                    case events.ScriptLogged(_, words):
                        tell(text.inert(words))
                    case events.Retrying():
                        tell(cards.retrying(event))
                    case events.TreeEnded(status.run) | events.Paused() | events.ApprovalAsked():
                        return

    attach = Attach(session=status.session, after=status.seq, live=False)
    narrator = threading.Thread(target=narrate, daemon=True)
    narrator.start()
    yield
    if not status.pause and not status.approvals:  # behind another prompt's card, there are none
        narrator.join(LAST_WORDS_S)
