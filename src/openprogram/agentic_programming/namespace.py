"""The names that a draft can use without importing them."""

from typing import Any

from openprogram import agentic_programming, errors, tools


def draft_namespace() -> dict[str, Any]:
    names = {name: getattr(module, name) for module in (agentic_programming, tools) for name in module.__all__}
    return names | {name: getattr(errors, name) for name in errors.__all__}
