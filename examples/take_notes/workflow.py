from functools import partial

from openprogram.agentic_programming import agentic_function, llm, parallel
from openprogram.tools import read_file


@agentic_function
def take_notes(task: str, paths: list[str], characters: int = 6000) -> dict[str, str]:
    """Note what each file says on the question `task`. A long file is read `characters` at a time."""

    def note(text: str) -> str:
        return llm(f"{text}\n\nIn two sentences, and from this text alone, note what it says on: {task}").strip()

    def notes(path: str) -> str:
        text = read_file(path)
        parts = [text[start : start + characters] for start in range(0, len(text), characters)]
        return " ".join(parallel([partial(note, part) for part in parts]))

    return dict(zip(paths, parallel([partial(notes, path) for path in paths]), strict=True))
