"""The channel for the MAX messenger, built on its Bot API."""
