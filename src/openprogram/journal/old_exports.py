"""Brings an export of an earlier format up to date, as parsed JSON."""

from typing import Any

from openprogram.journal.old_outcomes import updated_outcome

FORMAT = 2


def updated_export(data: dict[str, Any]) -> dict[str, Any]:
    if data["openprogram_export"] == FORMAT:
        return data
    calls = [
        call | {"outcome": updated_outcome(call["kind"], call["outcome"]), "lacks_intent": call["kind"] == "model"}
        for call in data["calls"]
    ]
    kept = {name: value for name, value in data.items() if name != "toolset"}
    return kept | {"openprogram_export": FORMAT, "calls": calls, "asks_the_judge": True}
