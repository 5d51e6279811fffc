"""The limits that a person sets, and which account each belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

from outlay_protocol.status import Source
from outlayd.budget.accounts import Account, Pool, TreeAccount

# By the protocol's field. A key that is present with None is `off`.
Values = dict[str, int | None]

OF_A_TREE = ("depth", "children", "time")  # the others are a session's


class Setting(NamedTuple):
    """Some limits, and where they were set."""

    values: Values
    source: Source

    def apply(self, session: Account, pool: Pool, trees: Iterable[TreeAccount] = ()) -> None:
        limits = {"tokens": session.tokens, "usd": session.usd, "helper_tokens": pool.tokens}
        for field, value in self.values.items():
            if field in limits:
                limits[field].set(value, self.source)
            elif field not in OF_A_TREE:
                setattr(pool, field, value)
        for tree in trees:
            self.apply_to_tree(tree)

    def apply_to_tree(self, tree: TreeAccount) -> None:
        for field in self.values.keys() & OF_A_TREE:
            getattr(tree, field).set(self.values[field], self.source)
