"""The event types, the state derived from them, and the agent loop. This package does no I/O."""
