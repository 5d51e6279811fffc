"""All SQL. SQLite is the truth; the rest of the daemon is a cache of its live part."""
