"""Paths as the journal stores them. A database takes only Unicode, and a file's name may be any bytes."""

import json

_ESCAPED = "//"  # no resolved path begins so


def stored_path(path: str) -> str:
    return path if path.isprintable() else _ESCAPED + json.dumps(path)


def real_path(stored: str) -> str:
    if not stored.startswith(_ESCAPED):
        return stored
    return str(json.loads(stored.removeprefix(_ESCAPED)))
