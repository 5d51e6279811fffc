"""A conversation's entries, their fold, and what of them a request carries. It does no I/O."""
