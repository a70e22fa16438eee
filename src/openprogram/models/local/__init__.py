"""The embedded model: SmolLM3-3B, or any GGUF file, served by llama.cpp in a child process."""

from openprogram.models.local.provider import LocalProvider

__all__ = ["LocalProvider"]
