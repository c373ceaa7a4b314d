"""The HTTP server (REST API, OpenAI-compatible APIs and model proxy), and the ACP and MCP servers."""
