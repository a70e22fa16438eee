"""Has a model read a text into a type: at once if it fits, and otherwise a part at a time."""

import json
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.calls.output import Output
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.extracting import merging, schemas
from openprogram.agentic_programming.extracting.source import ISO_DAY, Source
from openprogram.agentic_programming.extracting.values import Locator, Tree, Value, data_of, tree_of, values_of
from openprogram.core.advice import advice_of
from openprogram.core.fields import Path, parts_of, path_text, row_path
from openprogram.core.plugin import own_judge
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.core.wire import digest
from openprogram.errors import ContextOverflow, ModelError, OutputError

_BYTES_A_TOKEN = 3
_MOST_FOR_A_LIST = 60_000  # bytes: with more, models leave rows out
_LEAST_PART = 1000  # characters
_SHARED = 600  # characters that a part repeats, so that a record which one part cuts is whole in the next
_MOST_NAMED = 50

_ASK = "Extract the values from this document. Copy texts as they stand, and give dates as YYYY-MM-DD."
_IN_PART = "This is only one part of it. Give null, or an empty list, for what this part does not state."
_CARRIED = "To show the columns: the part before this one gave {}. Give only what this part states."
_AGAIN = (
    "The document does not state these values:\n{}\n"
    "Read it again, and give the whole answer once more. Do not work out or guess a value. "
    "Where the document has none, give null if the type allows it."
)
_SETTLE = (
    "A long document was read in parts, which gave these values. "
    "Give the value that holds for the whole document.\n\n{}"
)


def prompt_for(text: str, *remarks: str) -> str:
    return f"<document>\n{text}\n</document>\n\n{' '.join(filter(None, [_ASK, *remarks]))}"


class Reader:
    def __init__(self, text: str, wanted: Output, instructions: str, model: str | None) -> None:
        self._text = text
        self._wanted = wanted
        self._instructions = instructions
        self._model = model
        self._schema = wanted.schema or {"type": "string"}
        self._plain_schema = schemas.without_marks(self._schema)
        self._has_list = any(part == "array" and path[-1] == "type" for path, part in parts_of(self._schema))

    def read(self) -> Tree:
        info = current().host.model_info(self._model, "work")
        room = info.context_tokens * _BYTES_A_TOKEN // 2  # the rest is for the schema and two replies
        room = min(room, _MOST_FOR_A_LIST) if self._has_list else room
        size = max(room * len(self._text) // (len(self._text.encode(errors="replace")) or 1), _LEAST_PART)
        tree: Tree | None = None
        rivals: merging.Rivals = {}
        done = 0
        while tree is None or done < len(self._text):
            shared = min(_SHARED, size // 4) if tree is not None and _has_places(tree) else 0
            start = self._break_after(done - shared, done) if shared else done
            end = len(self._text)
            if end - start > size:
                end = self._break_before(start + size)
            try:
                part = self._read_part(start, end, tree)
            except ModelError as error:
                is_too_long = isinstance(error, ContextOverflow) or (self._has_list and advice_of(error).is_cut_off)
                size = (end - start) // 2
                if not is_too_long or size < _LEAST_PART:
                    raise
                continue
            tree = part if tree is None else merging.merged(tree, part, rivals)
            done = end
        if rivals:
            self._settle(rivals)
        if own := own_judge(info):
            source = Source(self._text)
            for path, value in values_of(tree):
                if value.span and not row_path(path):
                    own.read_again(source, self._field(path), value, self._model)
        return tree

    def _field(self, path: Path) -> str:
        """A field in words, with what its schema says of it."""
        schema = self._schema
        for step in path:
            forms = schemas.choices(schema, self._schema)
            schema = schemas.part_at(next((form for form in forms if form.get("type") != "null"), {}), step)
        name = " ".join(map(str, path)).replace("_", " ") or "value"
        about = schemas.choices(schema, self._schema)[0].get("description") or self._instructions
        return f"the {name} ({one_line(about, 300)})" if about else f"the {name}"

    def _break_before(self, limit: int) -> int:
        breaks = (self._text.rfind(mark, limit - _LEAST_PART // 2, limit) for mark in "\n ")
        return next((at + 1 for at in breaks if at >= 0), limit)

    def _break_after(self, start: int, limit: int) -> int:
        breaks = (self._text.find(mark, start, limit - 1) for mark in "\n ")
        return next((at + 1 for at in breaks if at >= 0), start)

    def _read_part(self, start: int, end: int, before: Tree | None) -> Tree:
        source = Source(self._text[start:end])
        if len(source.text) < len(self._text):
            reading = Output.of_data(schemas.with_optional_fields(self._plain_schema, self._plain_schema), self._fits)
            prompt = prompt_for(source.text, _IN_PART, _carried(before), self._instructions)
        else:
            reading = (
                Output.of_data(self._plain_schema, self._wanted.from_data) if self._wanted.schema else self._wanted
            )
            prompt = prompt_for(source.text, self._instructions)
        request = self._request(reading, prompt, source.text)

        def located(data: Any) -> Tree:
            tree = tree_of(data, self._schema, self._schema)
            Locator(source, start).locate(tree)
            return tree

        data, reply = reading.read(request, ask(request))
        first = located(data)
        unfounded = [(path, value) for path, value in values_of(first) if value.is_unfounded]
        if not unfounded:
            return first
        turns = (Message("assistant", reply), Message("user", _complaint(unfounded, source)))
        request = replace(request, messages=(*request.messages, *turns))
        try:
            data, _ = reading.read(request, ask(request))
        except OutputError:
            return first
        return located(data_of(merging.mended(first, located(data))))

    def _request(self, reading: Output, prompt: str, subject: str) -> ModelRequest:
        intent = digest(["extract", subject, self._instructions, reading.schema])
        messages = (*reading.system(None), Message("user", prompt))
        return ModelRequest(messages, self._model, schema=reading.schema, intent=intent)

    def _fits(self, data: Any) -> None:
        """The type itself is checked once the parts are merged."""
        kind = schemas.form_of(data, schemas.choices(self._schema, self._schema)).get("type")
        if data is not None and not isinstance(data, {"object": dict, "array": list}.get(kind or "", object)):
            raise ValueError(f"it must be an {kind}")

    def _settle(self, rivals: merging.Rivals) -> None:
        """The model chooses among the values. For a derived text, such as a summary, it writes one for them all."""
        by_name = {path_text(path) or "value": values for path, values in rivals.items()}
        fields = {name: _schema_for(values) for name, values in by_name.items()}

        def check(data: Any) -> None:
            for name, field in fields.items():
                if not isinstance(data, dict) or name not in data or data[name] not in field.get("enum", [data[name]]):
                    raise ValueError(f"{name} must fit {json.dumps(field)}")

        reading = Output.of_data({"type": "object", "properties": fields, "required": list(fields)}, check)
        listing = "\n".join(self._described(name, value) for name, values in by_name.items() for value in values)
        request = self._request(reading, f"{_SETTLE.format(listing)}\n\n{self._instructions}".strip(), listing)
        answer, _ = reading.read(request, ask(request))
        for name, values in by_name.items():
            values[0].span = next((value.span for value in values if value.data == answer[name]), None)
            values[0].data = answer[name]

    def _described(self, name: str, value: Value) -> str:
        around = self._text[max(value.span[0] - 150, 0) : value.span[1] + 50] if value.span else ""
        return f"{name}: {_shown(value.data, 2000)}" + (f", from {_shown(around)}" if around else "")


def _complaint(unfounded: list[tuple[Path, Value]], source: Source) -> str:
    """A small model often finds a date, and then fails to put it in ISO form. Python can do that for it."""
    lines = [f"{path_text(path) or 'value'}: {_shown(value.data)}" for path, value in unfounded[:_MOST_NAMED]]
    dates = source.dates() if any(ISO_DAY.match(str(value.data)) for _, value in unfounded) else {}
    if 0 < len(dates) <= _MOST_NAMED:
        lines.append("The dates that it states are:")
        lines += [f"{_shown(written)}, which is {' or '.join(map(str, days))}" for written, days in dates.items()]
    return _AGAIN.format("\n".join(lines))


def _schema_for(values: list[Value]) -> schemas.Schema:
    if values[0].is_derived and not isinstance(values[0].data, bool):
        return {"type": "number" if values[0].is_number else "string"}
    return {"enum": [value.data for value in values]}


def _lists(tree: Tree | None) -> list[list[Tree]]:
    parts = tree.values() if isinstance(tree, dict) else [tree]
    return [rows for rows in parts if isinstance(rows, list) and rows and isinstance(rows[-1], dict)]


def _has_places(tree: Tree) -> bool:
    """False if its records have nothing to be found by. Those in shared text could not be told from new ones."""
    lists = [tree] if tree and isinstance(tree, list) else _lists(tree)
    return not lists or any(value.is_sought for rows in lists for _, value in values_of(rows[-1]))


def _carried(before: Tree | None) -> str:
    """A table's header may stand only in an earlier part."""
    last_rows = [data_of(rows[-1]) for rows in _lists(before)]
    return _CARRIED.format(" and ".join(map(_shown, last_rows))) if last_rows else ""


def _shown(data: Any, limit: int = 500) -> str:
    return one_line(json.dumps(data, ensure_ascii=False), limit)
