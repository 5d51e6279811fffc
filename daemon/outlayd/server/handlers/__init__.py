"""What each command does, by noun. A method is named for its command's tag.

A handler that changes something awaits nothing afterwards, so that the change and its `key` are
stored in one commit.
"""
