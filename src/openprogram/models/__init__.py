"""Model providers, found by name."""

from openprogram.core.model_config import ModelEntry, resolve
from openprogram.core.plugin import embedded_engine
from openprogram.models.base import Control, Provider

__all__ = ["Control", "Provider", "open_provider"]


def open_provider(model: str | ModelEntry | None) -> Provider:
    """The provider for one model, without its settings and fallbacks, which `ConfiguredModel` adds.

    None is the embedded model, which then asks before its first download.
    """
    if model is None:
        return _embedded(None, named=False)
    entry = resolve(model) if isinstance(model, str) else model
    family, _, file = entry.name.partition(":")
    if family == "local" and entry.name != "local:":
        return _embedded(file or None, named=True)
    from openprogram.models.endpoints import endpoint_of
    from openprogram.models.hosted import HostedProvider

    return HostedProvider.shared(endpoint_of(entry))


def _embedded(file: str | None, *, named: bool) -> Provider:
    provider: Provider = embedded_engine().LocalProvider(file, named=named)
    return provider
