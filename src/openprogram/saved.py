"""What a package that `save` or `create` wrote calls, to find its parameters in a new task."""

import inspect
import os
import re
import shlex
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, get_args, get_origin

from openprogram.agentic_programming import llm
from openprogram.agentic_programming.calls.fields import apply_fields, converted, is_field, type_of, written_default
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.judging.judge import judge
from openprogram.core.annotations import annotations_of
from openprogram.core.text import one_line
from openprogram.errors import OutputError, Refused

__all__ = ["from_task"]

CHANGE = "\nLater change: "
"""What comes before each follow-up or revision in a first task."""

_END_MARKS = ".?!。？！ \n"
_MAX_COMPARED = 2000  # characters of a task
_QUESTION = """A program did the first request below with these values:
{values}

First request: {first_task}

New request: {task}

Give each value for the new request, spelt as it is there. Give null for one that it says nothing about."""
_SAME = "The two requests mean the same."
_SERVES = "Request 1 only adds details to request 2, and reverses nothing of it."
# Not a test of meaning. A value that brings one of these is only left to the judge, and not taken by its position.
_MORE_THAN_A_VALUE = re.compile(
    r"\b(?:no|not|non|none|never|neither|nor|without|except|excluding|but|unless|only|all|any|every|other)\b"
    r"|n['\u2019]t\b|[,;:](?=\s)|[不没沒非无無未除只\uff0c\uff1b。]|以外|之外"
)


class OtherTask(Refused):
    """The package was made for another task."""


@ambient
def from_task(workflow: Callable[..., Any], task: str, first_task: str, /, **given: Any) -> dict[str, Any]:
    """The keyword arguments for `workflow`, whose defaults are the values of `first_task`.

    Each of `given` that is None is looked for in `task`. Raises ValueError if the first task stated it and the new one
    does not. With no task, or the first one again, the defaults stand. Raises Refused for a task that differs from the
    first in more than its values, unless there was no first task or `workflow` is given the new one.
    """
    parameters = inspect.signature(workflow).parameters
    written = {name: written_default(parameter) for name, parameter in parameters.items() if name in given}
    defaults = {name: value for name, value in written.items() if value is not inspect.Parameter.empty}
    optional = [name for name in written if parameters[name].default is not inspect.Parameter.empty]
    arguments = {name: value for name, value in given.items() if value is not None or name not in optional}
    if task.strip() and task.strip(_END_MARKS) != first_task.strip(_END_MARKS):
        annotations = annotations_of(workflow)
        for name, value in _values_in(workflow, task, first_task, defaults, given).items():
            if is_field(parameters[name].default):  # its default may be written as JSON, and so is this value
                value = converted(name, value, type_of(parameters[name], annotations))
            arguments.setdefault(name, value)
    if not _is_mocked(workflow):
        apply_fields(workflow, arguments)
    return arguments


def _values_in(
    workflow: Callable[..., Any], task: str, first_task: str, defaults: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    gets_task = any(value is task for value in given.values())
    stated = {name: value for name, value in defaults.items() if _is_stated(value, first_task) and given[name] != task}
    candidates = stated if gets_task else defaults
    wanted = {name: value for name, value in candidates.items() if given[name] is None}
    found = _by_position(task, first_task, stated)
    is_as_worded = found is not None
    original, has_changes, _ = first_task.partition(CHANGE)
    if found is None and has_changes:
        found = _by_original_wording(task, original, stated)
    is_reworded = found is None
    if found is None:
        found = _by_model(workflow, task, first_task, wanted) if wanted else {}
    kept = {name: value for name, value in wanted.items() if name not in found}
    lacking = [name for name in kept if name in stated]
    if is_reworded and lacking:
        flags = " ".join(f"--arg {name}=VALUE" for name in lacking)
        raise ValueError(
            f"The task does not say what to use for {', '.join(lacking)}. Give {flags}. "
            f"If it is another kind of task, have it planned: {_do_command(task)}"
        )
    if _says_what_to_do(original, stated) and not (is_as_worded or gets_task or _is_mocked(workflow)):
        _require_same_work(task, first_task, defaults, found, given)
    may_have_missed_something = is_reworded and (bool(wanted) or not given)
    if not gets_task and (kept or may_have_missed_something):
        current().host.warn(_warning_text(first_task, found, kept))
    return {name: value for name, value in found.items() if given[name] is None}


def _by_original_wording(task: str, original: str, stated: dict[str, Any]) -> dict[str, Any] | None:
    """A task may leave out the later changes. If those state a value, its place in the original is not known."""
    if not all(_is_stated(value, original) for value in stated.values()):
        return None
    return stated if _is_worded_as(original, task) else _by_position(task, original, stated)


def _is_worded_as(one: str, other: str) -> bool:
    return one.strip(_END_MARKS).casefold() == other.strip(_END_MARKS).casefold()


def _says_what_to_do(first_task: str, stated: dict[str, Any]) -> bool:
    """A mere value does not, as in `openprogram run draft.py prices.csv`."""
    return bool(re.search(r"\w", re.sub(r"<\w+>", "", with_blanks(first_task, stated))))


def _is_mocked(workflow: Callable[..., Any]) -> bool:
    """A package's generated test of its entry passes made-up words to a mock, which gives no answer to get wrong."""
    return hasattr(workflow, "assert_called")


def _require_same_work(
    task: str, first_task: str, defaults: dict[str, Any], found: dict[str, Any], given: dict[str, Any]
) -> None:
    """The judge compares the new task with the first one as it reads with the new values."""
    found = {name: value for name, value in found.items() if not _negates(defaults[name], value)}
    passed = {name: value for name, value in given.items() if value is not None and name in defaults}
    beside_the_task = {name: value for name, value in passed.items() if not _is_stated(value, task)}
    will_do = with_values(first_task, defaults, found | passed)
    unstated = {name: value for name, value in (found | passed).items() if not _is_stated(defaults[name], first_task)}
    if not _serves(will_do + _using(unstated), task + _using(beside_the_task)):
        others = f" It can change only {', '.join(defaults)}." if defaults else ""
        raise OtherTask(
            f"This package was made for the task {one_line(first_task, 200)!r}, and the new one asks for something "
            f"else.{others} To have the new task planned: {_do_command(task)}"
        )


def _serves(will_do: str, asked: str) -> bool:
    """A task may leave out the later changes, unless they reversed it. It may leave out nothing else."""
    original, has_changes, _ = will_do.partition(CHANGE)
    if has_changes and (_is_worded_as(original, asked) or _is_sure(_SAME, original, asked)):
        return _is_sure(_SERVES, will_do, original)
    return _is_sure(_SAME, will_do, asked)


def _is_sure(condition: str, will_do: str, asked: str) -> bool:
    """A yes must be sure, since the package would answer another question and seem to be right."""
    verdict = judge(condition, f"Request 1: {will_do}\nRequest 2: {asked}")
    if verdict.holds and verdict.doubtful:
        verdict = judge(f'The text is a paraphrase of "{will_do}"', asked)
    return verdict.holds and not verdict.doubtful


def _using(values: dict[str, Any]) -> str:
    listed = ", ".join(f"{name}={one_line(repr(value), 200)}" for name, value in values.items())
    return f" (Use {listed}.)" if values else ""


def _do_command(task: str) -> str:
    return f"openprogram do {shlex.quote(task) if len(task) <= 200 and task.isprintable() else 'TASK'}"


def with_values(task: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    """The task as it would read with the `new` values, where it states the `old` ones."""
    changed = {name: new[name] for name in old if name in new and new[name] != old[name]}
    unplaced = {name for name in changed if _is_stated(old[name], task)}
    for start, end, names in reversed(_blanks(task, old)):
        name = names[0]
        if names == [name] and name in changed and _is_stated(changed[name], str(changed[name])):
            task = f"{task[:start]}{str(changed[name]).rstrip('/')}{task[end:]}"
            unplaced.discard(name)
    return task + _using({name: value for name, value in changed.items() if name in unplaced})


def with_blanks(task: str, defaults: dict[str, Any]) -> str:
    """The task with `<name>` in place of each value that it states."""
    for start, end, names in reversed(_blanks(task, defaults)):
        task = f"{task[:start]}<{names[0]}>{task[end:]}"
    return task


def _warning_text(first_task: str, found: dict[str, Any], kept: dict[str, Any]) -> str:
    taken = ", ".join(f"{name}={value!r}" for name, value in found.items()) or "nothing"
    others = ", ".join(f"--arg {name} (now {value!r})" for name, value in kept.items())
    quoted = f" ({first_task[:200]!r})" if first_task else ""
    advice = f". To change more, give {others}" if others else ""
    return f"This package does what its first task did{quoted}, and took {taken} from the new one{advice}"


def _spans_of(value: Any, task: str) -> list[tuple[int, int]]:
    """Where the task states the value, as a whole word or number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return []
    text = (f"{value:g}" if isinstance(value, float) else str(value)).strip().rstrip("/")
    if not re.search(r"\w", text):
        return []
    whole = rf"(?<![A-Za-z0-9_])(?<!\d[.,]){re.escape(text)}(?![A-Za-z0-9_]|[.,]\d|\.[A-Za-z])"
    places = [found.span() for found in re.finditer(whole, task, re.IGNORECASE)]
    return [(start, end) for start, end in places if task[end : end + 1] == "/"] or places  # "the notes in notes/"


def _is_stated(value: Any, task: str) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return bool(parts) and all(_spans_of(part, task) for part in parts)


def _blanks(task: str, defaults: dict[str, Any]) -> list[tuple[int, int, list[str]]]:
    """Each place that states a value, in order, with the parameters that have that value. The longest value wins."""
    names_at: dict[tuple[int, int], list[str]] = {}
    for name, value in defaults.items():
        for place in _spans_of(value, task):
            names_at.setdefault(place, []).append(name)
    blanks: list[tuple[int, int, list[str]]] = []
    for start, end in sorted(names_at, key=lambda place: place[0] - place[1]):
        if all(end <= other_start or other_end <= start for other_start, other_end, _ in blanks):
            blanks.append((start, end, names_at[start, end]))
    return sorted(blanks)


def _by_position(task: str, first_task: str, defaults: dict[str, Any]) -> dict[str, Any] | None:
    """The values of a task that is worded like the first. None if it is not, or if that leaves any doubt."""
    first_task = first_task.strip(_END_MARKS)
    task = task.strip(_END_MARKS)
    blanks = _blanks(first_task, defaults)
    if not blanks or len(task) > _MAX_COMPARED:
        return None
    between = (first_task[before[1] : after[0]].removeprefix("/") or "/" for before, after in pairwise(blanks))
    pattern = "".join(f"(?>(.*?)/?{re.escape(words)})" for words in between)  # atomic, so that time stays linear
    opening = first_task[: blanks[0][0]]
    closing = first_task[blanks[-1][1] :].removeprefix("/")
    matched = re.fullmatch(f"{re.escape(opening)}{pattern}(.*?)/?{re.escape(closing)}", task, re.IGNORECASE)
    if not matched:
        return None
    values: dict[str, Any] = {}
    for (start, end, names), text in zip(blanks, matched.groups(), strict=True):
        is_unchanged = text.casefold() == first_task[start:end].casefold()
        for name in names:
            value = defaults[name] if is_unchanged else _parse_like(defaults[name], text, first_task[end : end + 1])
            if value is None or values.setdefault(name, value) != value or (len(names) > 1 and not is_unchanged):
                return None
    return values


def _parse_like(default: Any, text: str, next_character: str) -> Any:
    """The text as a value of the default's kind, or None if it seems to be more than a value."""
    if not isinstance(default, str):
        try:
            return type(default)(text)
        except ValueError:
            return None
    is_path = next_character == "/" or bool(re.search(r"/|\.\w", default)) or os.path.exists(default)
    if not text.strip():
        return None
    if not os.path.exists(text) and _may_change_the_task(default, text, is_path=is_path):
        return None
    extra_words = len(text.split()) - len(default.split())
    allowed_extra_words = 0 if is_path or re.search(r"\d", default) else 1
    if extra_words > allowed_extra_words and not os.path.exists(text):
        return None
    return f"{text}/" if default.endswith("/") else text


def _may_change_the_task(default: str, text: str, *, is_path: bool) -> bool:
    """As "no refund" does in the place of "invoice". A path's name may hold any word."""
    if is_path and text.isascii() and len(text.split()) == 1:
        return False
    return bool(_marks_in(text) - _marks_in(default))


def _negates(default: Any, value: Any) -> bool:
    """Whether the value is the old one with such a word added. A model may have found it, but it is no value."""
    if not (isinstance(default, str) and isinstance(value, str) and _is_stated(default, value)):
        return False
    return not os.path.exists(value) and _may_change_the_task(default, value, is_path="/" in value)


def _marks_in(text: str) -> set[str]:
    return set(_MORE_THAN_A_VALUE.findall(text.casefold()))


def _without_limits(annotation: Any) -> Any:
    """A model that is shown a limit would bend the task's value to it."""
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _by_model(workflow: Callable[..., Any], task: str, first_task: str, wanted: dict[str, Any]) -> dict[str, Any]:
    """The values that a model finds in the task, less those that it cannot have found there."""
    from pydantic import Field, create_model

    annotations = {name: _without_limits(kind) for name, kind in annotations_of(workflow).items()}
    fields: dict[str, Any] = {  # by alias, since a parameter may be called `json` or `schema`
        f"p{index}": (annotations.get(name, str if value is None else type(value)) | None, Field(alias=name))
        for index, (name, value) in enumerate(wanted.items())
    }
    values = "\n".join(f"{name} = {value!r}" for name, value in wanted.items())
    prompt = _QUESTION.format(values=values, first_task=first_task or "(not known)", task=task)
    try:
        reply = llm(prompt, output=create_model("Values", **fields))
    except OutputError:
        return {}
    found = {name: getattr(reply, f"p{index}") for index, name in enumerate(wanted)}

    def is_credible(value: Any, default: Any) -> bool:
        must_be_copied = isinstance(value, str | list | tuple) and _is_stated(default, first_task)
        return _is_stated(value, task) or not (value is None or value == default or must_be_copied)

    return {name: value for name, value in found.items() if is_credible(value, wanted[name])}
