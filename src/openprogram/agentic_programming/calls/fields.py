"""Fitting a value to a parameter: its type, and the default and limits of its `Field(...)`.

Pydantic is loaded only where one of them needs it.
"""

import inspect
import reprlib
from collections.abc import Callable
from typing import Annotated, Any, get_args

from openprogram.agentic_programming.calls.output import problems
from openprogram.core.annotations import annotations_of

_LITERAL_TYPES = (bool, int, float, list, dict)


def is_field(default: object) -> bool:
    return type(default).__name__ == "FieldInfo"


def may_have_fields(function: Callable[..., Any]) -> bool:
    """A cheap look, which resolves no annotation."""
    inner = inspect.unwrap(function)
    defaults = [*(getattr(inner, "__defaults__", None) or ()), *(getattr(inner, "__kwdefaults__", None) or {}).values()]
    return any(map(is_field, defaults)) or "Annotated[" in repr(getattr(inner, "__annotations__", ""))


def written_default(parameter: inspect.Parameter) -> Any:
    """Its default, or that of its `Field(...)`. It is `parameter.empty` if there is none."""
    if not is_field(parameter.default):
        return parameter.default
    if parameter.default.is_required():
        return parameter.empty
    return parameter.default.get_default(call_default_factory=True, validated_data={})


def type_of(parameter: inspect.Parameter, annotations: dict[str, Any]) -> Any:
    """Its annotation, or else the type that its default implies."""
    default = parameter.default.default if is_field(parameter.default) else parameter.default
    return annotations.get(parameter.name, type(default) if type(default) in _LITERAL_TYPES else Any)


def apply_fields(function: Callable[..., Any], arguments: dict[str, Any]) -> None:
    """Add the default of each `Field(...)` to a call's arguments. Raises ValueError for one outside its limits."""
    annotations = annotations_of(function)
    for name, parameter in inspect.signature(function).parameters.items():
        kind = type_of(parameter, annotations)
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in arguments:
            arguments[name] = _within_limits(parameter, kind, arguments[name])
        elif is_field(parameter.default):
            default = written_default(parameter)
            if default is parameter.empty:
                raise ValueError(f"{function.__name__} needs the argument {name}")
            arguments[name] = default if default is None else converted(name, default, kind)


def converted(name: str, value: Any, annotation: Any) -> Any:
    """Text is read as JSON where that fits the annotation, and as itself otherwise. Raises ValueError."""
    if annotation is Any or type(value) is annotation:
        return value
    from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        return value
    may_be_json = isinstance(value, str) and not (value.startswith('"') and str in get_args(annotation))
    readers: list[Callable[[Any], Any]] = [adapter.validate_python]
    if may_be_json:
        readers.insert(0, adapter.validate_json)
    errors: list[Any] = []
    for read in readers:
        try:
            return read(value)
        except ValueError as error:
            errors.append(error)
    # If the text is JSON, what is wrong with that reading is the real cause.
    is_not_json = errors[0].errors()[0]["type"] == "json_invalid"
    problem = problems(errors[-1] if is_not_json else errors[0])
    raise ValueError(f"The argument {name}={value!r} does not fit its type. {problem}. Write lists and objects as JSON")


def _within_limits(parameter: inspect.Parameter, kind: Any, value: Any) -> Any:
    default = parameter.default
    if is_field(default):
        if default.metadata:
            kind = Annotated[kind, *default.metadata]
        default = default.default
    if not _has_limits(kind) or (value is None and default is None):
        return value
    from pydantic import PydanticUserError, TypeAdapter

    try:
        checked = TypeAdapter(kind).validate_python(value)
    except PydanticUserError:
        return value
    except (ValueError, TypeError) as error:
        problem = problems(error) if isinstance(error, ValueError) else str(error)
        shown = f"{parameter.name}={reprlib.repr(value)}"
        raise ValueError(f"The argument {shown} is outside its limits. {problem.removeprefix('value: ')}") from None
    return value if type(checked) is type(value) else checked  # a caller's list stays the caller's


def _has_limits(annotation: Any) -> bool:
    if is_field(annotation):
        return bool(annotation.metadata)
    is_limit = type(annotation).__module__ in ("annotated_types", "pydantic.types")
    return is_limit or any(map(_has_limits, get_args(annotation)))
