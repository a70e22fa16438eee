"""What only the host can do: commands, HTTP and MCP."""
