"""Telling a credential by its name, so that a refreshed one makes no new `once` call."""

import functools
import re

# One that is missed here makes the run pause. It never makes it send twice.
_NAME = re.compile(r"token|secret|passw|credential|api.?key|auth(?!or(?!i))|bearer|cookie|jwt|signature", re.IGNORECASE)


@functools.lru_cache(maxsize=1024)
def is_credential(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.search(name))
