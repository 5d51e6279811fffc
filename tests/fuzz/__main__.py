"""`make fuzz`: `python -m tests.fuzz [TARGET] [SECONDS]`, guided by coverage.

A run stops at its first fault, slow input or excess of memory, and saves that input. It starts from
the seeds, and from what earlier runs left in `.cache/fuzz`.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["outlay", "outlayd", "outlay_protocol", "cronsim"]):
    from tests.fuzz.mutations import spoiled
    from tests.fuzz.targets import TARGETS

CACHE = Path(__file__).parents[2] / ".cache" / "fuzz"
BOUNDS = ["-max_len=8192", "-len_control=0", "-timeout=5", "-rss_limit_mb=512"]


def fuzz(name, seconds):
    """libFuzzer ends the process."""
    target, corpus = TARGETS[name], CACHE / name

    def mutate(data, bytes_max, seed):
        if seed % 2:
            return atheris.Mutate(data, bytes_max)
        return spoiled(data, Random(seed), target.scraps)[:bytes_max]

    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", *BOUNDS]
    atheris.Setup([name, str(corpus), *options], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("target", nargs="?", default="all", choices=["all", *TARGETS])
    parser.add_argument("seconds", nargs="?", default=60, type=int)
    chosen = parser.parse_args()
    if chosen.target != "all":
        fuzz(chosen.target, chosen.seconds)
    command = [sys.executable, "-m", "tests.fuzz"]
    failed = [name for name in TARGETS if subprocess.call([*command, name, str(chosen.seconds)])]
    sys.exit(f"faults in: {', '.join(failed)}" if failed else 0)
