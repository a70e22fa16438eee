"""What the lower layers need from the higher ones. The package's `__init__.py` passes it in, and it loads on use."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openprogram.core.protocol import ModelInfo


class Provided:
    """`implicit_runtime` opens a run for a call that has none. `embedded` gives one part of the embedded model."""

    implicit_runtime: Callable[[], AbstractContextManager[object]]
    embedded: Callable[[str], Any]


provided = Provided()


def embedded_engine() -> Any:
    """The module with `LocalProvider`."""
    return provided.embedded("engine")


def own_judge(model: "ModelInfo") -> Any:
    """The module with `judge`, `choose` and `read_again` for a model that brings its own, else None."""
    return provided.embedded("judge") if model.embedded else None


def own_planner(model: "ModelInfo") -> Any:
    """The module with `plan` for a model that brings its own Planner, else None."""
    return provided.embedded("planner") if model.embedded else None
