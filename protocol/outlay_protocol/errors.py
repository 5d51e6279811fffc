"""Refusals: a stable code for programs, and a message that tells a person what to do."""

from typing import Literal

Code = Literal[
    "bad_request",
    "bad_amount",
    "bad_config",
    "unknown_command",
    "line_too_long",
    "not_found",
    "no_model",
    "no_key",
    "unpriced_model",
    "no_sandbox",
    "pause_already_answered",
    "approval_already_answered",
    "conflict",
    "limit_reached",
    "storage",
    "internal",
]


class Refusal(Exception):
    """A request that was understood and turned down. Nothing was changed."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
