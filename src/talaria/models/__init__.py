"""Model clients: one adapter for each wire protocol, and wrappers for metering, retries and planner mode."""
