"""The only code that changes accounts: the budget rules, with a disk and a scheduler round them."""
