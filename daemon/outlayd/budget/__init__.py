"""The budget rules. They are synchronous, do no I/O, and are told the time."""
