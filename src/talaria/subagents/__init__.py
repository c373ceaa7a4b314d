"""Subagents, and the helpers that all child conversations share."""
