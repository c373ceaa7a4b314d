"""Maintenance of homes: profiles, backup and restore, importers and health checks."""
