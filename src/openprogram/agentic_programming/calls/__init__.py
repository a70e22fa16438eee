"""The calls that a workflow makes: `llm`, `agent`, and its own functions and tools."""
