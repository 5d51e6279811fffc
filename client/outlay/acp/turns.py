"""What a turn does: start a prompt, or carry out a command that the person typed."""

from msgspec.structs import replace

from outlay import Refused
from outlay.acp.prompts import Typed
from outlay.acp.session import Session, Turn
from outlay.display import cards, limits, receipt
from outlay_protocol import commands
from outlay_protocol.status import Choice, Status


async def prompt(session: Session, turn: Turn, template: commands.StartRun, words: str) -> None:
    """Behind a pause it would only queue, and then start unwatched."""
    status = await _status(session)
    if status.pause:
        session.updates.say("That prompt was not sent, because a pause waits for your answer.")
        session.show_card(status.pause)
    elif not turn.interrupt.cancel_called:
        command = replace(template, session=session.id, prompt=words)
        await session.see_through(turn, command, status.last_pause)


async def carry_out(
    session: Session, turn: Turn, template: commands.StartRun, typed: Typed
) -> None:
    match typed.name:
        case "more":
            await _answer(session, turn, "continue", typed.argument or None)
        case "finish":
            await _answer(session, turn, "finish", None)
        case "stop":
            await _stop(session, turn)
        case "budget":
            await _budget(session, turn, template, typed.argument.split())
        case "receipt":
            bill = await session.client.call(commands.GetReceipt(session=session.id))
            session.updates.say(receipt.as_text(bill))


async def _answer(session: Session, turn: Turn, choice: Choice, more: str | None) -> None:
    """Only the card that was shown is answered. If it has closed, the daemon says what won."""
    if session.card is None:
        raise Refused("conflict", "there is no pause to answer")
    command = commands.ResumePause(pause=session.card, choice=choice, more=more)
    await session.see_through(turn, command, session.card)


async def _stop(session: Session, turn: Turn) -> None:
    if not cards.is_live(await _status(session)):
        raise Refused("conflict", "there is nothing to stop")
    await session.see_through(turn, commands.Stop(session=session.id), session.card)


async def _budget(
    session: Session, turn: Turn, template: commands.StartRun, words: list[str]
) -> None:
    """A raise that lets a paused tree go on is followed, as `/more` is."""
    status = before = await _status(session)
    if words:
        fields = limits.typed_fields(words)
        await session.client.call(commands.SetTokenBudget(session=session.id, **fields))
        status = await _status(session)
    limits.anticipate(status, template)
    session.updates.say(limits.table(status.budget))
    if before.pause and not (status.pause and status.pause.id == before.pause.id):
        command = commands.GetStatus(session=session.id, run=before.run)
        await session.see_through(turn, command, before.pause.id)


async def _status(session: Session) -> Status:
    return await session.client.call(commands.GetStatus(session=session.id))
