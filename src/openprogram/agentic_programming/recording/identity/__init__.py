"""What makes two calls of a `@tool` the same call, and how a replay repeats a tool's changes to memory."""

from openprogram.agentic_programming.recording.identity.keys import Identity, Request, named

__all__ = ["Identity", "Request", "named"]
