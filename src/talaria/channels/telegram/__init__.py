"""The Telegram channel, built on the Bot API."""
