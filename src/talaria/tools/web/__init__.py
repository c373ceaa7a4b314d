"""The web tools: search, page extraction and HTTP requests, all subject to one egress policy."""
