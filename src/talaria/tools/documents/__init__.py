"""Converts HTML, PDF and Office documents to Markdown. The parsers run in a sandboxed child process."""
