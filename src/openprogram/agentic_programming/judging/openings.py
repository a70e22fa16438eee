"""The fixed openings of the judge's requests, read from the files in `prompts/`."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from openprogram.core.protocol import Message, ModelRequest


def request(file: Path | None, prompt: str, model: str | None, **constraints: Any) -> ModelRequest:
    fixed = opening(file) if file else ()
    return ModelRequest((*fixed, Message("user", prompt)), model, "judge", fixed_messages=len(fixed), **constraints)


@cache
def opening(path: Path) -> tuple[Message, ...]:
    file = tomllib.loads(path.read_text(encoding="utf-8"))
    messages = [Message("system", file["system"])]
    for asked, answer in file.get("examples", ()):
        messages += [Message("user", asked), Message("assistant", answer)]
    return tuple(messages)
