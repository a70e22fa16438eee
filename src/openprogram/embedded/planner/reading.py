"""The way to an answer that needs no query: the model reads a small table whole."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from openprogram.agentic_programming import llm


class Reading(BaseModel):
    answer: str = Field(max_length=150)


def as_text(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *(row.values() for row in rows)]
    texts = ["|".join("" if cell is None else " ".join(str(cell).split()) for cell in line) for line in lines]
    return "\n".join([f"The table has {len(rows)} rows:", *texts])


def read_answer(rows: list[dict[str, Any]], question: str) -> str:
    return llm(f"{question}\nReply with only the answer.", system=as_text(rows), output=Reading).answer


def definitions() -> list[str]:
    """The same code, for a draft."""
    return [inspect.getsource(each).strip() for each in (Reading, as_text, read_answer)]
