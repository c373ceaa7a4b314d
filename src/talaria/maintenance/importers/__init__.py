"""Importers for the data of other agents. They never modify the source or overwrite existing data."""
