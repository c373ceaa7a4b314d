"""Keeps code that the agent changed from running with the grants of a job, until the owner approves it."""
