"""What Outlay's clients and its daemon share: wire types, framing, amounts and paths."""

__version__ = "0.3.0"
