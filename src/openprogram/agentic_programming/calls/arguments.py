"""Checks of what authors pass, each with a message that names the mistake."""

import inspect
import reprlib
from collections.abc import Callable, Iterable
from typing import Any


def require_text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if not value.strip():
        raise ValueError(f"{name} is empty")


def require_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def require_action(name: str, value: object) -> None:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError(f"{name} must be a function, not a coroutine. Put `lambda:` before the call")
    if not callable(value):
        raise TypeError(
            f"{name} must be a function, but is a result that was already computed: {reprlib.repr(value)}. "
            "Put `lambda:` before the call"
        )


def require_check(name: str, value: object) -> None:
    if isinstance(value, str):
        require_text(name, value)
    elif not callable(value):
        raise TypeError(f"{name} must be a sentence, or a function such as `lambda result: ...`, not {value!r}")


def require_plain_function(decorator: str, function: Callable[..., Any]) -> None:
    if not callable(function):
        raise TypeError(f"@{decorator} takes its options by name, not as {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"@{decorator} needs a function that returns its result, but {function.__name__} is a generator"
        )


def require_options(options: Iterable[str]) -> list[str]:
    if isinstance(options, str) or not isinstance(options, Iterable):
        raise TypeError(f"options must be a list of strings, not {options!r}")
    listed = list(options)
    seen = set()
    if not listed:
        raise ValueError("options is empty: give at least one")
    for option in listed:
        require_text("each option", option)
        spelling = " ".join(option.casefold().split())
        if spelling in seen:
            raise ValueError(f"options has a duplicate: {option!r}")
        seen.add(spelling)
    return listed
