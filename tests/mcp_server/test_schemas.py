"""An entry's schema, read from its source."""

import jsonschema
import pytest
from support.packages import make_package

from openprogram.packages import get_package
from openprogram.packages.signature import entry_schema

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
TYPES = """
class Tone(str, Enum):
    DRY = "dry"
    WARM = "warm"

class Named(BaseModel):
    name: str = Field(description="Who")

class Person(Named):
    age: int = Field(3, ge=0)
    friends: list["Person"] = Field(default_factory=list)

Tags = list[str]
"""
PERSON = {
    "type": "object",
    "properties": {
        "name": {**TEXT, "description": "Who"},
        "age": {**WHOLE, "minimum": 0, "default": 3},
        "friends": {"type": "array", "items": {}},
    },
    "required": ["name"],
}
CASES = {
    "int | None = None": {"anyOf": [WHOLE, {"type": "null"}], "default": None},
    "typing.Optional['Path']": {"anyOf": [TEXT, {"type": "null"}]},
    "dict[str, list[int]]": {"type": "object", "additionalProperties": {"type": "array", "items": WHOLE}},
    "tuple[str, ...] = ('a',)": {"type": "array", "items": TEXT, "default": ["a"]},
    "Literal['a', 'b']": {**TEXT, "enum": ["a", "b"]},
    "Annotated[int, Field(le=5)] = LIMIT": {**WHOLE, "maximum": 5},
    "float = 1e999": {"type": "number"},
    "Tone": {**TEXT, "enum": ["dry", "warm"]},
    "Tags": {"type": "array", "items": TEXT},
    "Person": PERSON,
    "library.Unknown | int": {},
}


def test_schema_follows_annotations_defaults_and_the_packages_own_types():
    parameters = ", ".join(f"p{number}: {text}" for number, text in enumerate(CASES))
    body = '"""Greet.\n\n    Args:\n        task: What to say.\n    """'
    make_package("greet", body, parameters=f"task, loud=False, *, {parameters}", files={"helpers/kinds.py": TYPES})
    schema = entry_schema(get_package("greet"))
    jsonschema.Draft202012Validator.check_schema(schema)
    task, loud, *others = schema["properties"].values()
    assert (task, loud) == ({**TEXT, "description": "What to say."}, {"type": "boolean", "default": False})
    assert dict(zip(CASES, others, strict=True)) == CASES
    assert schema["required"] == ["task", *(f"p{number}" for number, text in enumerate(CASES) if " = " not in text)]


@pytest.mark.parametrize("annotation", ["A40", "Loop", "'not python ('", "Literal[f()]", "tuple[()]"])
def test_odd_annotation_still_gives_a_schema(annotation):
    doubling = "".join(f"A{number + 1} = tuple[A{number}, A{number}]\n" for number in range(40))
    make_package("odd", parameters=f"task: {annotation}", top=f"{doubling}Loop = list[Loop]")
    jsonschema.Draft202012Validator.check_schema(entry_schema(get_package("odd")))
