"""Projects: the directory that a conversation works in, and its instruction files."""
