"""Ctrl-C and SIGTERM, for a command that must not miss one, as missing it costs money."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

AGAIN_S = 0.5


@contextmanager
def repeated_interrupts() -> Iterator[None]:
    """Either signal raises KeyboardInterrupt, again and again until one leaves the block.

    The code that an interrupt lands in can swallow it, or turn it into another exception.
    """

    def interrupt(*_: object) -> NoReturn:
        signal.setitimer(signal.ITIMER_REAL, AGAIN_S)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    try:
        yield
    except Exception:
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
