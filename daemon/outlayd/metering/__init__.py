"""Paying for model calls. `Spender.call` is the one door, and knows nothing of who comes in."""
