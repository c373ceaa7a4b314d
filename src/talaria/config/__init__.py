"""The home directory, validated settings, and secrets."""
