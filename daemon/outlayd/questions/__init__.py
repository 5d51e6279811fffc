"""What a person is asked and told: approvals, notes, the inbox and the notifier."""
