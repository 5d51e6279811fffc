import subprocess
import sys

SWALLOWS_THE_FIRST = """
import contextlib, signal, time
from outlay.cli.foreground.interrupts import repeated_interrupts

try:
    with repeated_interrupts():
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_an_interrupt_that_is_swallowed_comes_again():
    printed = subprocess.check_output([sys.executable, "-c", SWALLOWS_THE_FIRST], env={})
    assert printed == b"interrupted\n"
