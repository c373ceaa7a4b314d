"""The MCP client. The official SDK is imported only in `bridge`, a child process."""
