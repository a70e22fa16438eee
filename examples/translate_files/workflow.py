from functools import partial

from openprogram.agentic_programming import agentic_function, llm, parallel, validate_and_retry
from openprogram.tools import list_files, read_file, write_file


@agentic_function
def translate_files(task: str, pattern: str, output_dir: str) -> list[str]:
    """Translate the files that match `pattern` as `task` says, such as "into formal German", under `output_dir`."""
    folder = output_dir.rstrip("/") + "/"

    def translate(path: str) -> str:
        text = read_file(path)
        translation = validate_and_retry(
            lambda: llm(f"Translate this {task}. Keep its layout and code, and reply with the text alone.\n\n{text}"),
            check=lambda result: result.count("```") == text.count("```"),
        )
        write_file(folder + path, translation.strip() + "\n")
        return folder + path

    return parallel([partial(translate, path) for path in list_files(pattern) if not path.startswith(folder)])
