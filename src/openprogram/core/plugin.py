"""The one place that chooses a model's own engine, judge and Planner. Nothing else imports `embedded/`."""

from importlib.util import find_spec
from typing import Any

from openprogram.core.protocol import ModelInfo
from openprogram.errors import Refused


def embedded_engine() -> Any:
    """The module with `LocalProvider`."""
    if find_spec("openprogram.embedded") is None:
        raise Refused("This installation has no embedded model. Choose a hosted one with --model")
    from openprogram.embedded import engine

    return engine


def own_judge(model: ModelInfo) -> Any:
    """The module with `judge` and `choose` for a model that brings its own, else None."""
    if not model.embedded:
        return None
    from openprogram.embedded import judge

    return judge


def own_planner(model: ModelInfo) -> Any:
    """The module with `plan` for a model that brings its own Planner, else None."""
    if not model.embedded:
        return None
    from openprogram.embedded import planner

    return planner
