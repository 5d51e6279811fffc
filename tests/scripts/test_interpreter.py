"""A journal replays in another process than the one that wrote it."""

import subprocess
import sys
import zlib
from contextlib import closing

from msgspec import Raw

from outlayd.scripts.interpreter import Interpreter
from outlayd.scripts.journal import Ended, Settled

FIRST_MARK = """
import sys
from contextlib import closing
from outlayd.scripts.interpreter import Interpreter
with closing(Interpreter(sys.argv[1], "", [])) as interpreter:
    print(interpreter.advance()[0][0].mark)
"""


def replay(source, mark):
    with closing(Interpreter(source, "", [Settled(0, 0, mark, Raw(b'"told"'))])) as interpreter:
        return interpreter.advance()[1]


def test_a_call_with_a_set_replays_under_another_hash_seed():
    source = "await ctx.call('tag', rows=[{'names': set('abcdefghij')}])"
    for seed in ("1", "2"):
        command = [sys.executable, "-c", FIRST_MARK, source]
        mark = int(subprocess.check_output(command, env={"PYTHONHASHSEED": seed}))
        assert replay(source, mark) == Ended("told")


def test_a_stored_mark_of_an_unsorted_set_replays_and_that_of_another_call_does_not():
    mark = zlib.crc32(b'{"tool":"tag","arguments":{"ids":[2,10]}}')
    assert replay("await ctx.call('tag', ids={2, 10})", mark) == Ended("told")
    assert "another path" in replay("await ctx.call('tag', ids={2, 11})", mark).text
