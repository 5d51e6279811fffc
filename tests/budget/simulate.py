"""Drive the budget rules through random trees, beside a naive ledger.

    python -m tests.budget.simulate TREES [FIRST_SEED]

A failure names its seed, and `python -m tests.budget.simulate 1 SEED` repeats it.
"""

import argparse
import time
from collections import Counter

from tests.budget.world import World


def simulate(trees, seed=0):
    """Returns how often each kind of thing happened."""
    seen = Counter()
    while seen["trees"] < trees:
        try:
            World(seed, seen).run()
        except Exception as error:
            error.add_note(f"Repeat it with: python -m tests.budget.simulate 1 {seed}")
            raise
        seed += 1
    return seen


def main():
    parser = argparse.ArgumentParser(description="Simulate random trees under the budget rules.")
    parser.add_argument("trees", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    started_s = time.perf_counter()
    seen = simulate(arguments.trees, arguments.first_seed)
    for name, count in sorted(seen.items()):
        print(f"{count:>10,}  {name}")
    print(f"No fault in {seen['trees']:,} trees, in {time.perf_counter() - started_s:.0f} s.")


if __name__ == "__main__":
    main()
