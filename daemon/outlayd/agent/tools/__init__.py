"""The table of tools, the one dispatcher, and the tools that act on runs."""
