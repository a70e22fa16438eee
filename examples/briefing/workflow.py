from workflows.relevant_files import relevant_files
from workflows.take_notes import take_notes

from openprogram.agentic_programming import agentic_function, llm


@agentic_function
def briefing(task: str, pattern: str = "**/*.md") -> str:
    """Answer the question `task` from the files that match `pattern`, and name the sources."""
    paths = relevant_files(task, pattern)
    if not paths:
        return f"No file that matches {pattern} bears on this question."
    notes = "\n".join(f"- {path}: {note}" for path, note in take_notes(task, paths).items())
    answer = llm(f"Notes:\n{notes}\n\nFrom these notes alone, answer in one paragraph: {task}")
    return f"{answer.strip()}\n\nSources:\n{notes}"
