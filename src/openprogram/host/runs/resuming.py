"""The settings with which a stored run goes on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from openprogram.core.settings import Settings
from openprogram.journal import Run


def resumed_settings(run: Run, given: Mapping[str, Any]) -> Settings:
    settings = run.settings.changed(given)
    has_asked = run.usage.model_requests or run.replay.since  # a rerun starts the count afresh
    if settings.model is None and not has_asked:  # it may have stopped because no model was set
        settings = replace(settings, model=Settings.load({}).model)
    return settings


def new_permission_warnings(before: Settings, after: Settings) -> list[str]:
    added = [permission for permission in after.allow if permission not in before.allow]
    if not any(permission.partition("=")[0] in ("write", "shell", "http", "mcp") for permission in added):
        return []
    return [f"New permissions ({', '.join(added)}) change the default tools, so agents that use those are asked again"]
