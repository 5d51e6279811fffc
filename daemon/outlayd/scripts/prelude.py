"""What a script finds defined. It runs in the sandbox, where `_host` is a call to the daemon."""

from typing import Final

# The sandbox has no exception classes of its own, and with no files nothing else raises this one.
EXHAUSTED: Final = "NotADirectoryError"

SOURCE = f"""
import asyncio

BudgetExhausted = {EXHAUSTED}


class Context:
    def __init__(self, input):
        self.input = input

    async def delegate(self, brief, **options):
        return await _host("delegate", dict(options, brief=brief))

    async def call(self, tool, arguments=None, **more):
        if not isinstance(arguments or dict(), dict):
            raise TypeError("name a tool's arguments, as in ctx.call('read_file', path='a.py')")
        return await _host("call", dict(tool=tool, arguments=dict(arguments or dict(), **more)))

    async def sleep(self, seconds):
        await _host("sleep", dict(until=self.now() + seconds))

    def budget(self):
        return _host("budget", dict())

    def now(self):
        return _host("now", dict())

    def log(self, *words, sep=" ", end=None, flush=None):
        _host("log", dict(text=sep.join([str(word) for word in words])))

    async def parallel(self, *work, limit=None, return_exceptions=False):
        if len(work) == 1 and _is_iterable(work[0]):
            work = list(work[0])
        waiting = list(enumerate(work))[::-1]
        results, errors = [None] * len(waiting), []

        async def worker():
            while waiting:
                place, one = waiting.pop()
                try:
                    results[place] = await one
                except Exception as error:
                    results[place] = error
                    errors.append(error)

        workers = len(waiting) if limit is None else min(max(1, limit), len(waiting))
        await asyncio.gather(*[worker() for _ in range(workers)])
        if errors and not return_exceptions:
            raise errors[0]
        return results


def _is_iterable(value):
    try:
        iter(value)
    except TypeError:
        return False
    return True


ctx = Context(_input)
rlm = ctx.delegate
print = ctx.log
"""
