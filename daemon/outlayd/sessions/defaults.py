"""The limits that config.toml gives new sessions, read and written for `budget --global`."""

from pathlib import Path

from outlay_protocol import amounts
from outlay_protocol.commands import Defaults
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.budget import presets
from outlayd.budget.settings import Values
from outlayd.sessions.settings import check_range, describe, from_config, refuse_limits_of_a_tree
from outlayd.workspace.paths import replace_file

_CONFIG_KEYS = {
    "helper_tokens": "helper_budget",
    "floor": "helper_floor",
    "ceiling": "helper_ceiling",
}


def read(path: Path) -> Defaults:
    settings = config.load(path)
    unset: Values = {"tokens": None, "usd": None, "helper_tokens": None}
    return Defaults(
        str(path), describe(unset | from_config(settings)) | {"preset": settings.preset}
    )


def write(path: Path, values: Values, preset: str | None) -> None:
    """Change these keys of config.toml, and keep the rest of the file as it is."""
    import tomlkit

    refuse_limits_of_a_tree(values)
    text = config.read_text(path)
    current = config.parse(text, path)
    if preset:
        presets.find(preset, current)
    merged = {f: n for f, n in (from_config(current) | values).items() if n is not None}
    check_range(merged.get("floor"), merged.get("ceiling"))
    typed = {
        field: f"{amounts.usd_string(n)}usd" if field == "usd" else _exact_tokens(n)
        for field, n in merged.items()
    }
    changes: dict[str, object] = {"preset": preset} if preset else {}
    if values.keys() & {"tokens", "usd"}:
        budgets = [typed[field] for field in ("tokens", "usd") if field in typed]
        changes["budget"] = budgets[0] if len(budgets) == 1 else budgets
    if values.keys() & _CONFIG_KEYS:
        changes |= {key: typed.get(field) for field, key in _CONFIG_KEYS.items()}
    document = tomlkit.parse(text)
    for key, value in changes.items():
        if value:
            document[key] = value
        else:
            document.pop(key, None)
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            target.touch(0o600)
        replace_file(str(target), document.as_string().encode(), like=target.stat())
    except OSError as error:
        raise Refusal("bad_config", f"cannot write {path}: {error.strerror}") from None


def _exact_tokens(tokens: int) -> str:
    short = amounts.show(tokens, "tokens")
    return (
        short if tokens >= 1000 and amounts.parse(short, "tokens") == tokens else f"{tokens}tokens"
    )
