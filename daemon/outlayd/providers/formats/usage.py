"""Reported usage, in each vendor's shape, turned into four counts that do not overlap."""

from outlayd.providers.messages import Usage

_TOKENS_MAX = 10**9

# Where each count is found: a key, or a key inside another.
_NAMES = {
    "prompt_tokens": "input",
    "input_tokens": "input",
    "completion_tokens": "output",
    "output_tokens": "output",
    "total_tokens": "total",
    "cached_tokens": "cache_read",
    "prompt_cache_hit_tokens": "cache_read",
    "cache_read_input_tokens": "cache_read",
    "cache_write_tokens": "cache_write",
    "created_cache_tokens": "cache_write",
    "cache_creation_input_tokens": "cache_write",
    "reasoning_tokens": "reasoning",
}
_DETAILS = (
    "prompt_tokens_details",
    "input_tokens_details",
    "completion_tokens_details",
    "output_tokens_details",
)


class Tally:
    """Reports are running totals: a later count replaces an earlier one, and none is added."""

    def __init__(self, *, input_includes_cache: bool) -> None:
        self._input_includes_cache = input_includes_cache
        self._counts: dict[str, int] = {}
        self._absurd = False

    def report(self, fields: object) -> None:
        if not isinstance(fields, dict):
            return
        if not self._input_includes_cache:  # some servers add OpenAI's count, which does
            fields = fields | {"prompt_tokens": None}
        for details in (fields, *(fields.get(key) for key in _DETAILS)):
            if isinstance(details, dict):
                for key, value in details.items():
                    if value is not None and key in _NAMES:
                        self._count(_NAMES[key], value)

    def _count(self, name: str, value: object) -> None:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not 0 <= value <= _TOKENS_MAX:
            self._absurd = True
        elif value or name not in self._counts:  # a zero is a field that was not filled in
            self._counts[name] = value

    def usage(self, *, generated: bool) -> Usage | None:
        """None unless the reports can be true of a call that did, or did not, generate."""
        count = self._counts.get
        if self._absurd or (count("output") is None and count("total") is None):
            return None
        input = count("input", 0)
        output = count("output", 0)
        read = count("cache_read", 0)
        write = count("cache_write", 0)
        if self._input_includes_cache:
            # Some servers leave reasoning out of the output, though they bill it.
            if total := count("total"):
                output = max(output, total - input)
            elif count("reasoning", 0) > output:
                output += count("reasoning", 0)
            read = min(read, input)
            write = min(write, input - read)
            input -= read + write
        usage = Usage(input, read, write, output)
        return usage if usage.input and (output or not generated) else None
