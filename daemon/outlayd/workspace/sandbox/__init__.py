"""The bubblewrap sandbox. `sandbox.py` has the plan."""
