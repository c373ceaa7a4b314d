"""Decides whether the values in a tool call come from the owner, or may have been supplied by foreign text."""
