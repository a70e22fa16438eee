"""`warn`: a program's doubt about its own result, or its word that the result lacks something."""

import warnings
from typing import Literal, get_args

from openprogram.agentic_programming.calls import lacks
from openprogram.agentic_programming.calls.arguments import require_text
from openprogram.agentic_programming.context.ambient import open_scope
from openprogram.core.notices import Notice
from openprogram.core.text import one_line

Missing = Literal["file", "page", "value", "plan"]

_MAX_CHARACTERS = 2000


def warn(text: str, *, missing: Missing | None = None) -> None:
    """Add a warning to the run. The same text is shown once. Outside a run, it is a Python warning.

    With `missing`, it says what kind of thing the result lacks, and the run ends incomplete.
    """
    require_text("text", text)
    if missing not in (None, *get_args(Missing)):
        raise ValueError(f"missing must be one of {', '.join(get_args(Missing))}, not {missing!r}")
    scope = open_scope()
    if scope is None:
        warnings.warn(text, stacklevel=2)
    elif missing:
        lacks.report(Notice(one_line(text, _MAX_CHARACTERS), missing=missing))
    else:
        scope.host.warn(one_line(text, _MAX_CHARACTERS))
