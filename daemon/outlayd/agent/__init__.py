"""Runs and their trees: the agent loop, helpers, tools and all that a model is told."""
