"""Model providers, found by name."""

from openprogram.core.plugin import embedded_engine
from openprogram.errors import Refused
from openprogram.models.base import Control, Provider

__all__ = ["Control", "Provider", "open_provider"]


def open_provider(name: str | None) -> Provider:
    """The provider for a model's name. None is the embedded model, which then asks before its first download."""
    family, _, model = (name or "local").partition(":")
    if family == "local" and name != "local:":
        provider: Provider = embedded_engine().LocalProvider(model or None, named=name is not None)
        return provider
    if family in ("openai", "ollama") and model:
        from openprogram.models.openai import OpenAIProvider

        return OpenAIProvider(family, model)
    if family == "anthropic" and model:
        from openprogram.models.anthropic import AnthropicProvider

        return AnthropicProvider(model)
    raise Refused(f"{name!r} is not a model. Use local, local:FILE.gguf, openai:NAME, anthropic:NAME or ollama:NAME")
