"""The host of the script interpreter. It knows nothing of runs or budgets."""
