"""The embedded model: SmolLM3-3B, or any GGUF file, served by llama.cpp in a child process."""

from openprogram.embedded.engine.provider import LocalProvider
from openprogram.embedded.engine.weights import DEFAULT

__all__ = ["DEFAULT", "LocalProvider", "cpu_seconds"]


def cpu_seconds() -> float:
    """The time that the model has computed for, on all cores."""
    from openprogram.embedded.engine.engine import Engine

    return Engine.cpu_seconds()
