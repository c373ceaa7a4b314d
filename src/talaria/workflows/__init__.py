"""Workflows and goals: long-running work whose control flow is code, and whose steps are run by models and tools."""
