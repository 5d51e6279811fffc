"""The `outlay` command. Each command imports only what it needs, as start-up time is most of it."""
