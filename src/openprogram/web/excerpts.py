"""The stored code of a run, and the line in it that made a call or raised the error."""

import re
from dataclasses import dataclass

from openprogram.journal import Attempt, Journal, Run, StoredCall
from openprogram.packages import Bundle
from openprogram.web.rendering import headline

_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9})')


@dataclass(frozen=True)
class Excerpt:
    """A file. `line` is the one to mark, or 0, and `raised` says that the attempt's error came from it."""

    file: str
    source: str
    line: int = 0
    raised: bool = False


def excerpt(journal: Journal, run: Run, attempt: Attempt, call: StoredCall | None) -> Excerpt | None:
    """None if the code is not stored, as for a program that opens its own Runtime."""
    package = run.target.name.partition("@")[0]
    entry = {"task": "draft.py", "package": f"workflows/{package}/workflow.py"}.get(run.target.kind)
    entry = entry or headline(run.target)
    sources = _package_sources(journal, run)
    if attempt.code is not None:
        sources[entry] = attempt.code
    if call and call.file in sources:
        return Excerpt(call.file, sources[call.file], call.line)
    if call is None and attempt.error:
        for file, line in reversed(_FRAME.findall(attempt.error.traceback)):
            if file in sources:
                return Excerpt(file, sources[file], int(line), raised=True)
    if entry not in sources:
        return None
    if call and call.kind == "function" and call.parent is None:  # no line of the run's own code called the entry
        return Excerpt(entry, sources[entry], _definition_line(sources[entry], call.name))
    return Excerpt(entry, sources[entry])


def _package_sources(journal: Journal, run: Run) -> dict[str, str]:
    stored = journal.bundle(run.id)
    if not stored:
        return {}
    return {
        f"workflows/{name}/{path}": content.decode("utf-8-sig", "replace")
        for name, snapshot in Bundle.from_bytes(stored).snapshots.items()
        for path, content in snapshot.files.items()
        if path.endswith(".py")
    }


def _definition_line(source: str, name: str) -> int:
    found = re.search(rf"^def {re.escape(name)}\b", source, re.MULTILINE)
    return source.count("\n", 0, found.start()) + 1 if found else 0
