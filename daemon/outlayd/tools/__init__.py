"""The tools that act on a session's directory."""
