"""The limits that a person sets: reading them, and the order in which they resolve."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from outlay_protocol import amounts
from outlay_protocol.commands import Limits
from outlay_protocol.errors import Refusal
from outlayd.budget.accounts import Account, Pool, new_pool, new_session_account
from outlayd.budget.settings import OF_A_TREE, Setting, Values
from outlayd.config import AgentConfig, Choices, Config, naming
from outlayd.providers.models import Model

_UNITS: dict[str, amounts.Unit] = {
    "tokens": "tokens",
    "usd": "usd",
    "helper_tokens": "tokens",
    "floor": "tokens",
    "ceiling": "tokens",
    "depth": "count",
    "children": "count",
    "time": "time",
}


def asked(command: Limits[Any]) -> Values:
    values: Values = {}
    for field, unit in _UNITS.items():
        typed = getattr(command, field)
        with naming(field):
            if field == "helper_tokens" and isinstance(typed, str):
                values |= _pool(typed)
            elif field == "depth" and typed is not None:
                values[field] = amounts.parse_depth(typed)
            elif typed is not None:
                parse = amounts.parse if unit == "count" else amounts.parse_limit
                values[field] = parse(typed, unit)
    return values


def _pool(typed: amounts.Typed) -> Values:
    """A range also sets the floor and ceiling, and `off` also removes them."""
    pool = amounts.parse_pool(typed)
    if pool.tokens is not None and pool.ceiling is None:
        return {"helper_tokens": pool.tokens}
    return {"helper_tokens": pool.tokens, "floor": pool.floor, "ceiling": pool.ceiling}


def from_config(settings: Choices) -> Values:
    values: Values = {str(unit): n for unit, n in amounts.parse_budget(settings.budgets).items()}
    if settings.helper_budget is not None:
        values |= _pool(settings.helper_budget)
    for field, typed in (("floor", settings.helper_floor), ("ceiling", settings.helper_ceiling)):
        if typed is not None:
            values[field] = amounts.parse_limit(typed, "tokens")
    return values


def _from_environment(environment: Mapping[str, str]) -> Values:
    values: Values = {}
    if (typed := environment.get("OUTLAY_BUDGET")) is not None:
        with naming("OUTLAY_BUDGET"):
            values |= {str(unit): n for unit, n in amounts.parse_budget([typed]).items()}
    if (typed := environment.get("OUTLAY_HELPER_BUDGET")) is not None:
        with naming("OUTLAY_HELPER_BUDGET"):
            values |= _pool(typed)
    return values


def new_accounts(
    config: Config,
    environment: Mapping[str, str],
    agent: AgentConfig,
    asked: Setting,
    models: Iterable[Model],
    path: Path,
) -> tuple[Account, Pool]:
    """A new session's. Where config and environment both set a limit, the lower holds."""
    configured = from_config(config)
    exported = _from_environment(environment)
    lower: Values = {
        field: value
        for field, value in exported.items()
        if value is not None and ((other := configured.get(field)) is None or value < other)
    }
    account = new_session_account()
    pool = new_pool()
    Setting(configured, "config").apply(account, pool)
    Setting(lower, "environment").apply(account, pool)
    Setting(from_config(agent), "agent").apply(account, pool)
    check(asked.values, account, pool, models, path)
    asked.apply(account, pool)
    return account, pool


def refuse_limits_of_a_tree(values: Values) -> None:
    if shape := values.keys() & OF_A_TREE:
        remedy = "give it with a prompt, or set it in a preset in config.toml"
        raise Refusal("conflict", f"{shape.pop()} is a limit on one running prompt: {remedy}")


def check(
    values: Values, session: Account, pool: Pool, models: Iterable[Model], path: Path
) -> None:
    """Refuse, before anything changes, what could not be kept to."""
    check_range(values.get("floor", pool.floor), values.get("ceiling", pool.ceiling))
    if values.get("usd", session.usd.base) is None:
        return
    for model in models:
        if model.price is None:
            raise Refusal(
                "unpriced_model",
                f"a budget in dollars needs the price of {model.name}. Use a budget in tokens, "
                f"or add its dollars per million tokens to {path}:\n"
                f'  [models."{model.name}"]\n'
                "  usd_per_million = { input = 3, output = 15 }",
            )


def check_range(floor: int | None, ceiling: int | None) -> None:
    if floor is not None and ceiling is not None and floor > ceiling:
        problem = f"a helper's floor of {floor} is above its ceiling of {ceiling}"
        raise Refusal("bad_amount", f"{problem}; see helper_floor and helper_ceiling in config too")


def of_agent(agent: AgentConfig, session: Account, pool: Pool) -> Values:
    """An agent's limits for a session that exists, where its person has not set them."""
    own = {"tokens": session.tokens, "usd": session.usd}
    values = from_config(agent).items()
    return {f: n for f, n in values if own.get(f, pool.tokens).source != "session"}


def describe(values: Values) -> dict[str, str]:
    return {
        field: amounts.OFF if value is None else amounts.show(value, _UNITS[field])
        for field, value in values.items()
    }
