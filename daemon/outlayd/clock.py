"""The time of day, in Unix seconds, for deadlines that outlast the daemon."""

import time

import trio

CHECK_S = 30  # the loop's clock stops while the machine sleeps, and a deadline must not


def now() -> float:
    return time.time()


async def sleep_until(when: float) -> None:
    while (left_s := when - now()) > 0:
        await trio.sleep(min(left_s, CHECK_S))
