"""Kept processes: commands that a detached supervisor runs after Talaria has exited."""
