from functools import partial

from openprogram.agentic_programming import agentic_function, conditional, parallel
from openprogram.tools import list_files, read_file


@agentic_function
def relevant_files(task: str, pattern: str = "**/*.md", characters: int = 6000) -> list[str]:
    """List the files that bear on the question `task`, judged by their first `characters`."""
    paths = list_files(pattern)
    if not paths:
        raise FileNotFoundError(f"No file matches {pattern}. Give another with --arg pattern=GLOB")

    def keep(path: str) -> str:
        text = read_file(path)[:characters]
        return conditional(f"The text helps to answer this question: {task}", text, if_true=lambda: path)

    return [path for path in parallel([partial(keep, path) for path in paths]) if path]
