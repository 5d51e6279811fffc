"""`make bench`. Each of these modules also runs alone. Every provider is simulated."""

import subprocess
import sys

for name in ("peers", "turns", "scale", "interfaces", "ledger", "search", "sandbox", "acp", "chat"):
    print(f"\n== tests.benchmarks.{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=True)
