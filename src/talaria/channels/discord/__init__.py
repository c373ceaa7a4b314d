"""The Discord channel. discord.py maintains the socket; HTTP requests use a separate client that never retries."""
