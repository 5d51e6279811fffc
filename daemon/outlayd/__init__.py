"""The Outlay daemon. Clients reach it over its socket and never import it."""
