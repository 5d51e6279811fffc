"""Presets: a tree's limits under one name."""

from typing import NamedTuple

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlay_protocol.status import Policy, Source
from outlayd.budget.accounts import Limit, TreeAccount
from outlayd.config import PRESET_UNITS, Config, PresetConfig

_BUILT_IN = {
    "quick": PresetConfig(depth=1, children=4, tokens="1m", usd=1, time="10min"),
    "normal": PresetConfig(depth=3, children=10, tokens="10m", usd=5, time="1h"),
    "deep": PresetConfig(depth=6, children=32, tokens="50m", usd=25, time="4h"),
    "unlimited": PresetConfig(depth=6, children=32, tokens="off", usd="off", time="off"),
}


class Preset(NamedTuple):
    name: str
    limits: dict[str, tuple[int | None, Source]]  # by the tree account's field

    def apply(self, account: TreeAccount) -> None:
        account.preset = self.name
        for field, (value, source) in self.limits.items():
            getattr(account, field).set(value, source)

    def new_account(self, policy: Policy) -> TreeAccount:
        account = TreeAccount(
            tokens=Limit("tokens"),
            usd=Limit("usd"),
            depth=Limit("depth"),
            children=Limit("children"),
            time=Limit("time"),
            preset=self.name,
            policy=policy,
        )
        self.apply(account)
        return account


def find(name: str, config: Config) -> Preset:
    """A preset with config's changes. What a new preset leaves out is as in `normal`."""
    if name not in _BUILT_IN and name not in config.presets:
        known = ", ".join(_BUILT_IN | config.presets)
        raise Refusal("bad_request", f"no preset {name!r}: choose from {known}")
    built_in = _BUILT_IN.get(name, _BUILT_IN["normal"])
    changes = config.presets.get(name, PresetConfig())
    limits: dict[str, tuple[int | None, Source]] = {}
    for field, unit in PRESET_UNITS.items():
        changed = getattr(changes, field)
        if changed is None:
            limits[field] = amounts.parse_limit(getattr(built_in, field), unit), "preset"
        else:
            limits[field] = amounts.parse_limit(changed, unit), "config"
    return Preset(name, limits)
