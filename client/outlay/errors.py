"""What the client library raises. Each message is for a person, and says what to do."""


class OutlayError(Exception):
    """`code` is stable, for programs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Refused(OutlayError):
    """The daemon turned a command down, and changed nothing."""


class BadRequest(Refused):
    """A field or an amount is malformed."""


class NotFound(Refused):
    """No such session, run, pause, approval or schedule."""


class AlreadyAnswered(Refused):
    """A pause or an approval had closed. The message says which answer won."""


class CapabilityUnavailable(OutlayError):
    """The daemon is too old for a command or a field. Nothing was sent."""


class DaemonUnavailable(OutlayError):
    """The daemon cannot be reached or started, or a person stopped it."""


_REFUSALS = {
    "bad_request": BadRequest,
    "bad_amount": BadRequest,
    "line_too_long": BadRequest,
    "not_found": NotFound,
    "pause_already_answered": AlreadyAnswered,
    "approval_already_answered": AlreadyAnswered,
}


def usage(message: str) -> BadRequest:
    """For a mistake that the client sees before the daemon does."""
    return BadRequest("bad_request", message)


def refused(code: str, message: str) -> Refused:
    return _REFUSALS.get(code, Refused)(code, message)
