"""Following a tree in the foreground: the live view and its cards, or plain lines, and Ctrl-C."""
