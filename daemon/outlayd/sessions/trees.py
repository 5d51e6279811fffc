"""Putting a live tree together from its records, whether they are new or were read at a restart."""

from collections.abc import Iterable, Mapping, Sequence

from outlay_protocol.paths import Home
from outlayd.agent.records import RunRecord, TreeRecord
from outlayd.agent.tree import Tree
from outlayd.budget.accounts import TreeAccount
from outlayd.budget.members import TreeBudget
from outlayd.metering.bounds import Quoters
from outlayd.metering.keyring import Keyring
from outlayd.metering.ledger import Ledger
from outlayd.metering.pauses import Work
from outlayd.metering.spender import Spender
from outlayd.providers.credentials import Credentials
from outlayd.questions.approvals import Approvals
from outlayd.questions.inbox import Inbox, Sender
from outlayd.questions.notes import Notes, stored_notes
from outlayd.questions.questions import QuestionRecord, Questions
from outlayd.sessions.session import Session
from outlayd.store.store import Store


class TreeBuilder:
    def __init__(self, home: Home, store: Store, ledger: Ledger, inbox: Inbox) -> None:
        self._home = home
        self._store = store
        self._ledger = ledger
        self._quoters = Quoters(store)
        self._inbox = inbox

    def new(
        self,
        session: Session,
        record: TreeRecord,
        root: RunRecord,
        variables: Mapping[str, str],
        credentials: Mapping[str, Credentials],
    ) -> Tree:
        tree = self._build(session, record, [root], [], variables, credentials)
        tree.claim()
        tree.save()
        tree.root.save()
        return tree

    def restore(self, session: Session, record: TreeRecord) -> Tree:
        runs = self._store.owned_by("runs", record.id, RunRecord)
        asked = self._store.unheeded_questions(record.id, QuestionRecord)
        return self._build(session, record, runs, asked, record.environment, {})

    def _build(
        self,
        session: Session,
        record: TreeRecord,
        runs: Sequence[RunRecord],
        asked: Iterable[QuestionRecord],
        variables: Mapping[str, str],
        credentials: Mapping[str, Credentials],
    ) -> Tree:
        store = self._store
        feed = session.feed
        directory = session.record.directory
        account = self._ledger.account(record.account, TreeAccount)
        keyring = Keyring(variables, record.variable_digests, credentials, self._home, directory)
        sender = Sender(self._inbox, record.session, runs[0].title, directory, record.environment)
        notes = Notes(record.id, stored_notes(store, record.id), store, feed)
        questions = Questions(record.id, record.timeout_ms, asked, store, feed)
        approvals = Approvals(questions, session, notes, sender, feed, attended=record.attended)

        def spender_for(work: Work) -> Spender:
            return Spender(
                record.id,
                work=work,
                budget=TreeBudget(account, session.account, session.pool),
                keyring=keyring,
                ledger=self._ledger,
                quoters=self._quoters,
                questions=questions,
                notes=notes,
                sender=sender,
                feed=feed,
                store=store,
            )

        return Tree(
            record,
            runs,
            spender_for,
            questions=questions,
            approvals=approvals,
            notes=notes,
            sender=sender,
            feed=feed,
            store=store,
        )
