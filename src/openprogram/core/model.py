"""`Model`: a model's name together with its settings."""

import json
from typing import Any, Literal, Self, get_args

from openprogram.errors import Refused

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

SETTINGS = ("temperature", "effort", "max_output", "fallback", "general")
MAX_FALLBACKS = 8

_SETTINGS_START = ' {"'


class Model(str):
    """A model's name with settings. Use it wherever a name goes.

    `effort` is how much the model reasons, and `max_output` limits a reply's tokens. The `fallback` answers when this
    model is unavailable. A `general` embedded model gets the Planner and the judge that hosted models get.

    A `Model` is a string, its name followed by its settings as JSON, so it is stored and sent as any name is.
    """

    name: str
    temperature: float | None
    effort: Effort | None
    max_output: int | None
    fallback: "Model | None"
    general: bool | None

    def __new__(
        cls,
        name: str,
        *,
        temperature: float | None = None,
        effort: Effort | None = None,
        max_output: int | None = None,
        fallback: str | None = None,
        general: bool | None = None,
    ) -> Self:
        given = dict(zip(SETTINGS, (temperature, effort, max_output, fallback, general), strict=True))
        name, settings = _split(name)
        settings = _checked(settings | {key: value for key, value in given.items() if value is not None})
        model = super().__new__(cls, f"{name} {json.dumps(settings, ensure_ascii=False)}" if settings else name)
        vars(model).update(dict.fromkeys(SETTINGS), name=name, **settings)
        return model

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are set."""
        values = {key: getattr(self, key) for key in SETTINGS}
        return {key: value for key, value in values.items() if value is not None}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Model cannot be changed. Make another: Model(model, {name}=...)")

    def __repr__(self) -> str:
        arguments = [repr(self.name), *(f"{key}={value!r}" for key, value in self.settings.items())]
        return f"Model({', '.join(arguments)})"


def _split(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings in a `Model`'s text."""
    if not isinstance(text, str) or not text.strip():
        raise Refused(f"A model's name must be text, such as 'openai:NAME', not {text!r}")
    name, start, rest = text.partition(_SETTINGS_START)
    if not start:
        return str(name), {}
    try:
        return str(name), json.loads(start + rest)
    except (ValueError, RecursionError):
        raise Refused(f"The settings after {name!r} are not a JSON object") from None


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings in one order and form, so that equal models have equal text."""
    if unknown := settings.keys() - set(SETTINGS):
        raise Refused(f"A model has no setting {min(unknown)!r}. It takes {', '.join(SETTINGS)}")
    temperature, effort, max_output, fallback, general = map(settings.get, SETTINGS)
    if temperature is not None:
        if isinstance(temperature, bool) or not isinstance(temperature, int | float) or not 0 <= temperature <= 2:
            raise Refused(f"temperature must be a number from 0 to 2, not {temperature!r}")
        temperature = float(temperature)
    if effort is not None and effort not in get_args(Effort):
        raise Refused(f"effort must be one of {', '.join(get_args(Effort))}, not {effort!r}")
    if max_output is not None and (type(max_output) is not int or max_output < 1):
        raise Refused(f"max_output must be a whole number of at least 1, not {max_output!r}")
    if fallback is not None:
        if not isinstance(fallback, str):
            raise Refused(f"fallback must be a model's name or a Model, not {fallback!r}")
        if fallback.count(" {") > MAX_FALLBACKS:
            raise Refused(f"A model can have at most {MAX_FALLBACKS} fallbacks, one behind another")
        fallback = Model(fallback)
    if general is not None and not isinstance(general, bool):
        raise Refused(f"general must be true or false, not {general!r}")
    values = (temperature, effort, max_output, fallback, general)
    return {key: value for key, value in zip(SETTINGS, values, strict=True) if value is not None}
