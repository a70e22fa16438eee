"""`extract`: the call itself, its evidence, and what it reports as missing."""

import bisect
import itertools
import os
from typing import TYPE_CHECKING, Any, TypeVar, overload

from openprogram.agentic_programming.calls import lacks
from openprogram.agentic_programming.calls.asking import noting_replies, require_model
from openprogram.agentic_programming.calls.output import Output, problems
from openprogram.agentic_programming.calls.warning import warn
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.scope import CallGroup
from openprogram.core.failures import blame
from openprogram.core.fields import Path, path_text
from openprogram.core.notices import Notice
from openprogram.core.protocol import Evidence
from openprogram.core.text import one_line
from openprogram.errors import OutputError, ToolError

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from openprogram.agentic_programming.extracting.values import Value

T = TypeVar("T")

_BETWEEN_PAGES = "\n\n"


@overload
def extract(
    path: str | os.PathLike[str], output: "TypeForm[T]", *, instructions: str = "", model: str | None = None
) -> T: ...
@overload
def extract(
    path: str | os.PathLike[str], output: object, *, instructions: str = "", model: str | None = None
) -> Any: ...
@ambient
def extract(path: str | os.PathLike[str], output: Any, *, instructions: str = "", model: str | None = None) -> Any:
    """Read a document, a scan or a photo into a value of the type `output`.

    Each text, number and date is then looked for in the document, and its place is kept as evidence. One that is not
    there is asked for once more, and then makes the run incomplete. A field of type `Derived[...]` is not looked for.
    """
    from openprogram.agentic_programming.extracting import reader, schemas, values
    from openprogram.formats.scans import has_words
    from openprogram.tools import read_pages
    from openprogram.tools.recording import name_of, require_strings

    require_strings(instructions=instructions)
    require_model(model)
    wanted = Output(output)
    name = name_of(path)
    pages = read_pages(path)
    text = _BETWEEN_PAGES.join(pages)
    if not has_words(text):
        raise ToolError(f"{name} has no text to extract from. {one_line(text, 300)}".strip())
    prompt = reader.prompt_for(text, instructions)
    asked = (text, instructions, schemas.without_marks(wanted.schema))
    with CallGroup("llm", "extract", prompt, trait="extraction", asked=asked, accepts=asked[2]) as node:
        if node.correction:
            return node.shows(node.scope.corrected_reply(wanted.from_data(node.correction.value)))
        with noting_replies() as replies:
            tree = reader.Reader(text, wanted, instructions, model).read()
        record = _typed(values.data_of(tree), wanted, name, replies)
        corrected = [_by_alias(record, at) for at in node.scope.item.places_in(record)] if node.scope.item else []
        own = [(at, value) for at, value in values.values_of(tree) if not any(at[: len(up)] == up for up in corrected)]
        unfounded = [(at, value) for at, value in own if value.is_unfounded]
        for at, value in unfounded:
            lacks.report(_unfounded(name, at, value, replies))
        for at, value in own:
            if value.rival:
                warn(f"In {name}, {path_text(at) or 'the value'} was read as {value.data}. {value.rival}")
        record = node.shows(node.scope.corrected_reply(record))
        found = _evidence(name, pages, [(at, value) for at, value in own if value.span])
        node.shows_evidence((*found, *(Evidence(at, value.data, name) for at, value in unfounded)))
        return record


def _typed(data: Any, wanted: Output, name: str, replies: list[int]) -> Any:
    try:
        return wanted.from_data(data)
    except ValueError as error:
        failure = OutputError(f"What the model found in {name} does not fit the output type: {problems(error)}")
        blame(failure, tuple(replies))
        raise failure from None


def _by_alias(record: Any, at: Path) -> Path:
    """A correction names a field as Python does, and a reply by its alias."""
    if not at:
        return at
    step = at[0]
    if field := getattr(type(record), "__pydantic_fields__", {}).get(step):
        alias = field.validation_alias
        return (alias if isinstance(alias, str) else step, *_by_alias(getattr(record, step), at[1:]))
    if isinstance(record, dict):
        return (step, *_by_alias(record.get(step), at[1:]))
    is_row = isinstance(record, list | tuple) and isinstance(step, int) and step < len(record)
    return (step, *_by_alias(record[step] if is_row else getattr(record, str(step), None), at[1:]))


def _unfounded(name: str, at: Path, value: "Value", replies: list[int]) -> Notice:
    field = path_text(at) or "the value"
    message = f"{name} does not state {one_line(repr(value.data), 200)}, which the model gave for {field}"
    return Notice(message, name, missing="value", blame=tuple(replies))


def _evidence(name: str, pages: list[str], found: list[tuple[Path, "Value"]]) -> tuple[Evidence, ...]:
    """A text that runs on into the next page is quoted up to the end of its first."""
    from openprogram.tools.places import locate

    starts = [0, *itertools.accumulate(len(page) + len(_BETWEEN_PAGES) for page in pages)]
    quotes = []
    for _, value in found:
        assert value.span
        number = bisect.bisect(starts, value.span[0])
        start, end = (position - starts[number - 1] for position in value.span)
        quotes.append((number, start, pages[number - 1][start:end]))
    places = locate(name, quotes) if quotes else []
    return tuple(
        Evidence(at, value.data, name, number, quote, start, box, is_ocr, value.rival)
        for (at, value), (number, start, quote), (box, is_ocr) in zip(found, quotes, places, strict=True)
    )
