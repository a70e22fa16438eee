"""Made-up arguments, files, replies and results, for rehearsing a package. The same question gets the same answer."""

import inspect
import json
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from openprogram.core.annotations import annotations_of
from openprogram.core.protocol import ModelRequest
from openprogram.testing import ScriptedModel
from openprogram.testing.stage import Scene

REPLY_STYLES = ("reply #", "#", '["reply #"]', '{"reply": #}')
"""The forms of an untyped reply, to try in turn, since a workflow may parse it. `#` becomes a number."""

_RESULTS = {
    "run_command": {"exit_code": 0, "stdout": "sample output\n", "stderr": ""},
    "http_request": {"status": 200, "headers": {}, "text": "{}"},
}
_DATES = {"date": "2030-01-02", "date-time": "2030-01-02T03:04:05+00:00"}
_MAX_DEPTH = 4


class SampleModel(ScriptedModel):
    """Gives the scene's replies, and makes up the others. If it `agrees`, a judgment is YES or the first option."""

    def __init__(self, scene: Scene, style: str, *, agrees: bool) -> None:
        super().__init__([])
        self._scene = scene
        self._style = style
        self._agrees = agrees

    def _scripted_reply(self, request: ModelRequest, number: int) -> Any:
        prompt = request.messages[-1].text
        if request.role == "judge":
            return request.choices[0 if self._agrees else -1]
        if prompt in self._scene.replies:
            return self._scene.replies[prompt]
        seed = zlib.crc32(prompt.encode(errors="replace")) % 89 + 10
        if request.schema:
            return json.dumps(_Sampler(request.schema, self._agrees).value(request.schema, seed))
        return self._style.replace("#", str(seed))

    def result_of(self, function: str, schema: dict[str, Any]) -> Any:
        """What a function that is stood in for returns."""
        known = _RESULTS | self._scene.returns
        if function in known:
            return known[function]
        return _Sampler(schema, self._agrees).value(schema, 1)


@dataclass(frozen=True)
class _Sampler:
    """Makes small values that fit the parts of the JSON schema `root`."""

    root: dict[str, Any]
    agrees: bool = True

    def value(self, schema: dict[str, Any], seed: int, depth: int = 0) -> Any:
        if "$ref" in schema:
            schema = self.root["$defs"][schema["$ref"].rpartition("/")[2]]
        options = schema.get("anyOf") or schema.get("oneOf")
        if options:
            option = options[0] if depth <= _MAX_DEPTH else options[-1]  # the last is often None, which ends a cycle
            return self.value(option, seed, depth + 1)
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return schema["enum"][0 if self.agrees else -1]
        match schema.get("type"):
            case "object":
                return {name: self.value(field, seed, depth + 1) for name, field in _fields(schema).items()}
            case "array":
                items = _items(schema, depth)
                return [self.value(item, seed + index, depth + 1) for index, item in enumerate(items)]
            case "integer" | "number":
                number = max(seed, schema.get("minimum", seed))
                return min(number, schema.get("maximum", number))
            case "boolean":
                return self.agrees
            case "null":
                return None
        return _DATES.get(schema.get("format", ""), f"sample {seed}")


def _fields(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("properties"):
        return dict(schema["properties"])
    values = schema.get("additionalProperties")
    return {"sample": values if isinstance(values, dict) else {}}


def _items(schema: dict[str, Any], depth: int) -> list[Any]:
    if schema.get("prefixItems"):
        return list(schema["prefixItems"])
    usual_length = 2 if depth < _MAX_DEPTH else 0
    return [schema.get("items", {}) for _ in range(schema.get("minItems", usual_length))]


def sample_arguments(entry: Callable[..., Any], scene: Scene) -> dict[str, Any]:
    """The scene's arguments that the entry takes, and a value for each other parameter that needs one."""
    annotations = annotations_of(entry)
    first_file = next(iter(scene.files), "")
    arguments = {}
    for name, parameter in inspect.signature(entry).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in scene.arguments:
            arguments[name] = scene.arguments[name]
        elif parameter.default is parameter.empty:
            schema = TypeAdapter(annotations.get(name, str)).json_schema()
            value = _Sampler(schema).value(schema, 3)
            is_any_text = value == "sample 3"
            arguments[name] = _sample_text(name, first_file) if is_any_text else value
    return arguments


def _sample_text(name: str, file: str) -> str:
    """A value that suits the parameter's name. An input's path leads to `file`, if there is one."""
    is_output = re.search("out|dest|target", name)
    if file and not is_output:
        folder = os.path.dirname(file) or "."
    else:
        folder = f"sample_{name}"
        file = f"sample_{name}.txt"
    if re.search("pattern|glob", name):
        return f"{folder}/*"
    if re.search("dir|folder", name):
        return folder
    if re.search("path|file", name):
        return file
    return f"sample {name}"


def paths_matching(pattern: str) -> list[str]:
    """Two names of files that a glob matches."""
    pattern = re.sub(r"\{([^,}]*)[^}]*\}|\[(.)[^\]]*\]", r"\1\2", pattern)  # the first of each set of alternatives
    pattern = pattern.replace("**/", "").replace("?", "x")
    is_folder = "*" not in pattern and not os.path.splitext(pattern)[1]
    if is_folder:
        pattern = os.path.join(pattern, "*")
    pattern = re.sub(r"(^|/)\*+(\.\*)?$", r"\1*.txt", pattern)
    return [re.sub(r"\*+", name, pattern) for name in ("first", "second")]


def sample_content(path: str) -> str:
    match os.path.splitext(path)[1]:
        case ".json":
            return json.dumps({"file": path})
        case ".csv":
            return f"name,amount\n{path},1\n"
        case ".py":
            return f"# The text of {path}\n"
    return f"The text of {path}.\n"
