"""What a person tells a working tree."""

from outlay import Refused
from outlay.cli.context import Context
from outlay.display import cards, text
from outlay.errors import usage
from outlay_protocol.commands import AnswerApproval, GetStatus, ResumePause, SendMessage, Stop, Wait
from outlay_protocol.status import Status


def resume(context: Context) -> None:
    options = context.options
    pause = options.pause
    if pause is None:
        status = context.call(GetStatus(session=context.session()))
        pause = status.last_pause  # if it has closed, the daemon says what won
        if pause is None:
            raise Refused("conflict", f"{status.session} has no pause: it is {status.state}")
    command = ResumePause(pause=pause, choice=options.choice or "continue", more=options.more)
    status = context.call(command)
    context.report(_ended(context, status) if options.choice == "stop" else status, _going_on)


def approve(context: Context) -> None:
    name = context.options.approval
    if name.startswith("p_"):
        raise usage(f"{name} is a pause, which `outlay resume` answers")
    if not name.startswith("a_"):
        status = context.call(GetStatus(session=context.session(name)))
        if len(status.approvals) != 1:
            each = "".join(
                f"\n  {one.id}  {text.one_line(one.summary)}" for one in status.approvals
            )
            many = f"several approvals; name one:{each}"
            raise Refused("conflict", f"{status.session} has {many if each else 'no approval'}")
        name = status.approvals[0].id
    command = AnswerApproval(approval=name, choice=context.options.choice or "allow")
    context.report(context.call(command), _going_on)


def stop(context: Context) -> None:
    status = context.call(Stop(session=context.session(), run=context.options.run))
    context.report(status if context.options.run else _ended(context, status), _going_on)


def message(context: Context) -> None:
    options = context.options
    command = SendMessage(session=context.session(), text=options.text, run=options.run)
    context.report(context.call(command), _going_on)


def _ended(context: Context, status: Status) -> Status:
    """A stopped tree is over once its processes are."""
    return context.call(Wait(session=status.session))


def _going_on(status: Status) -> str:
    watch = f"\n`outlay attach {status.session}` follows it."
    return cards.summary(status) + (watch if cards.is_live(status) else "")
