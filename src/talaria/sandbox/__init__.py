"""Starts child processes and restricts them to the permissions that policy granted."""
