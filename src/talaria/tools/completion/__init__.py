"""Compares a final answer with the facts: the files that it promises, and the tests that it reports."""
