"""Keys that take effect in the order they were typed."""

from textual.binding import Binding, BindingType


def in_order(actions: dict[str, str]) -> list[BindingType]:
    """An ordinary binding runs only once its key has bubbled up, when later keys have gone ahead.

    So `m`, an amount and Enter, typed fast, would press the button that had the focus before `m`.
    """
    return [Binding(keys, action, priority=True) for keys, action in actions.items()]
