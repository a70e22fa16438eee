"""The MCP servers that a run was granted."""
