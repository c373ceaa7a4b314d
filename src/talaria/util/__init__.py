"""File, lock, archive and HTTP helpers."""
