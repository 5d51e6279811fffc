"""The chat. Anyone else's text reaches a widget as rich `Text`, as a `str` would be markup."""
