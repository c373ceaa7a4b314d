"""The file tools. They run in Talaria's own process, and access only the paths that policy allowed."""
