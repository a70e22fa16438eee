"""Brings an export of an earlier format up to date, as parsed JSON."""

from typing import Any

from openprogram.core.wire import digest
from openprogram.journal.old_outcomes import updated_outcome

FORMAT = 2


def loose_key(messages: Any) -> str:
    """The key of a model request that is known only by its new messages, and not by its tools or settings."""
    return digest(["model", messages])


def updated_export(data: dict[str, Any]) -> dict[str, Any]:
    if data["openprogram_export"] == FORMAT:
        return data
    # The requests of such a run were offered tools that cannot be offered again.
    had_other_tools = data.get("toolset") == 1 or any(grant.startswith("mcp=") for grant in data.get("allow", ()))
    calls = []
    for call in data["calls"]:
        updated = call | {"outcome": updated_outcome(call["kind"], call["outcome"])}
        if call["kind"] == "model" and had_other_tools:
            updated["key"] = loose_key(call["input"])
        calls.append(updated)
    kept = {name: value for name, value in data.items() if name != "toolset"}
    return kept | {"openprogram_export": FORMAT, "calls": calls, "asks_the_judge": True}
