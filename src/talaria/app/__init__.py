"""Assembles a runtime from the built-in features and its other parts."""
