"""The inbox's items that wait for a person: pauses, approvals and missing keys."""

from collections.abc import Iterable, Iterator

from outlay_protocol.status import InboxItem
from outlayd.agent.tree import Tree
from outlayd.questions.questions import AboutCall


def items(trees: Iterable[Tree]) -> Iterator[InboxItem]:
    for tree in sorted(trees, key=lambda tree: tree.record.id):
        for question in tree.questions.shown.values():
            if isinstance(question.about, AboutCall):
                yield tree.approvals.inbox_item(question)
            else:
                yield tree.spender.pauses.inbox_item(question)
        if not tree.root.has_ended and (item := tree.spender.key_item):
            yield item
