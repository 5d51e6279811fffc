"""A simulated provider for `outlay demo`. It follows a script, and keeps its own bill."""
