"""`llm`: one model call."""

from collections.abc import Sequence
from typing import Any

from openprogram.agentic_programming._arguments import require_text
from openprogram.agentic_programming._images import Picture, load_images
from openprogram.agentic_programming.asking import ask
from openprogram.agentic_programming.output import Output
from openprogram.agentic_programming.scope import CallGroup, ambient
from openprogram.core.protocol import Message, ModelRequest


@ambient
def llm(
    prompt: str,
    *,
    output: Any = None,
    system: str | None = None,
    model: str | None = None,
    images: Sequence[Picture] = (),
) -> Any:
    """Ask a model once, with no tools. Returns its text, or a value of the type `output`."""
    require_text("prompt", prompt)
    wanted = Output(output)
    messages = (*wanted.system(system), Message("user", prompt, images=load_images(images)))
    request = ModelRequest(messages, model, schema=wanted.schema)
    with CallGroup("llm", "llm", prompt, asked=messages, accepts=wanted.schema) as node:
        if node.correction:
            return node.shows(wanted.corrected(node.correction.value))
        return node.shows(wanted.read(request, ask(request)))
