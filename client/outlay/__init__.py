"""Outlay's client library. Commands, events and results are the types of `outlay_protocol`."""

from typing import TYPE_CHECKING

from outlay.blocking import Client, Events
from outlay.errors import (
    AlreadyAnswered,
    BadRequest,
    CapabilityUnavailable,
    DaemonUnavailable,
    NotFound,
    OutlayError,
    Refused,
)

if TYPE_CHECKING:
    from outlay.asynchronous import AsyncClient, AsyncEvents
else:

    def __getattr__(name: str) -> object:
        """anyio is imported only by those who use it."""
        if name not in ("AsyncClient", "AsyncEvents"):
            raise AttributeError(f"module 'outlay' has no attribute {name!r}")
        from outlay import asynchronous

        return getattr(asynchronous, name)


__all__ = [
    "AlreadyAnswered",
    "AsyncClient",
    "AsyncEvents",
    "BadRequest",
    "CapabilityUnavailable",
    "Client",
    "DaemonUnavailable",
    "Events",
    "NotFound",
    "OutlayError",
    "Refused",
]
