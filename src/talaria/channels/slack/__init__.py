"""The Slack channel, built on Socket Mode and the Web API."""
