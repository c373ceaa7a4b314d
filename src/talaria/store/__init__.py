"""Persistence. All SQL is in this package; each home has one SQLite file."""
