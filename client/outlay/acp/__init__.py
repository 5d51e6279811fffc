"""The Agent Client Protocol, as a thin client of the daemon."""
