"""`warn`: a program's doubt about its own result."""

import warnings

from openprogram.agentic_programming.calls.arguments import require_text
from openprogram.agentic_programming.context.ambient import open_scope
from openprogram.core.text import one_line

_MAX_CHARACTERS = 2000


def warn(text: str) -> None:
    """Add a warning to the run. The same text is shown once. Outside a run, it is a Python warning."""
    require_text("text", text)
    if scope := open_scope():
        scope.host.warn(one_line(text, _MAX_CHARACTERS))
    else:
        warnings.warn(text, stacklevel=2)
