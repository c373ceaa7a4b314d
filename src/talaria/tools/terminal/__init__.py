"""The `terminal` and `process` tools."""
