"""Ask the embedded model's provider which texts are alike in meaning."""

from collections.abc import Iterable

from openprogram.agentic_programming.calls.asking import ask
from openprogram.core.protocol import Message, ModelRequest, Role


def similarities(text: str, others: Iterable[str], role: Role, model: str | None = None) -> dict[str, float]:
    """The cosine between `text` and each of the others, most alike first. Empty without an embedding model."""
    choices = tuple(dict.fromkeys(others))
    request = ModelRequest((Message("user", text),), model, role, choices=choices, similarity=True)
    scores = ask(request).reply.probabilities or {}
    return dict(sorted(scores.items(), key=lambda item: -item[1]))
