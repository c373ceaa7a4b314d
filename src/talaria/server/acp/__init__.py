"""Serves Talaria to editors over the Agent Client Protocol (ACP)."""
