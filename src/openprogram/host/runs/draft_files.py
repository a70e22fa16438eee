"""A draft's file: reading it, and noticing that it has changed since a run took it."""

import contextlib
import os
import shlex
import tokenize

from openprogram.core.wire import digest
from openprogram.errors import Refused
from openprogram.journal import Attempt, Journal, Run
from openprogram.journal.views import latest_code
from openprogram.planner.check import check_entry

MAX_DRAFT_BYTES = 2**20


def read_draft(path: str) -> str:
    try:
        if os.path.getsize(path) > MAX_DRAFT_BYTES:
            raise Refused(f"{path} is over {MAX_DRAFT_BYTES >> 20} MiB, the limit for a draft")
        with tokenize.open(path) as file:
            code = file.read()
    except OSError as error:
        raise Refused(f"The draft {path} cannot be read: {error.strerror}") from None
    except (SyntaxError, UnicodeError):
        raise Refused(f"The draft {path} is not UTF-8 text. Save it as UTF-8") from None
    check_draft_text(code, path)
    return code


def check_draft_text(code: str, name: str) -> None:
    if len(code) > MAX_DRAFT_BYTES:
        raise Refused(f"{name} is over {MAX_DRAFT_BYTES >> 20} MiB, the limit for a draft")
    if problems := check_entry(code, name):
        raise Refused("\n".join(problems))


def _file_if_changed(journal: Journal, run: Run) -> str | None:
    """The code in a draft's file, if that has changed since the run last took it."""
    if run.target.kind != "file" or not (os.path.isabs(run.target.name) and os.path.exists(run.target.name)):
        return None
    code = read_draft(run.target.name)
    if run.replay.draft_hash:
        return None if digest(code) == run.replay.draft_hash else code
    return None if any(attempt.code == code for attempt in journal.attempts(run.id)) else code


def has_draft_changed(journal: Journal, run: Run) -> bool:
    try:
        return _file_if_changed(journal, run) is not None
    except Refused:  # using it will say what is wrong with it
        return True


def is_planned(code: str | None, attempts: list[Attempt]) -> bool:
    """Whether the Planner wrote this code, so that no file holds it."""
    return any(attempt.planned and attempt.code == code for attempt in attempts)


def changed_draft(journal: Journal, run: Run) -> str | None:
    """A changed file takes the place of the stored code, unless that would lose a follow-up."""
    code = _file_if_changed(journal, run)
    attempts = journal.attempts(run.id)
    stored = latest_code(attempts)
    if code not in (None, stored) and is_planned(stored, attempts):
        command = f"openprogram rerun {run.id} --code {shlex.quote(run.target.name)}"
        raise Refused(
            f"{run.target.name} has changed, but run {run.id} also has a follow-up that is not in that file. "
            f"To use the file and give up the follow-up: {command}. "
            f"To keep both, edit the output of `openprogram show {run.id} --code`, and pass that"
        )
    return code


def _differs_from_file(journal: Journal, run: Run) -> bool:
    attempts = journal.attempts(run.id)
    code = latest_code(attempts)
    return run.replay.draft_hash not in ("", digest(code)) and not is_planned(code, attempts)


def note_draft_file(journal: Journal, run: Run, code: str | None) -> None:
    """Whoever gives code has seen to the file. Otherwise a change to it is pointed out."""
    if code is None:
        if has_draft_changed(journal, run):
            warning = f"{run.target.name} has changed, but the stored code runs. Pass it with --code to use it"
            run.warnings.append(warning)
        elif run.target.kind == "file" and _differs_from_file(journal, run):
            warning = f"The stored code runs, which is not that of {run.target.name}. Pass that with --code to use it"
            run.warnings.append(warning)
    elif run.target.kind == "file" and not is_planned(code, journal.attempts(run.id)):
        with contextlib.suppress(Refused):
            run.replay.draft_hash = digest(read_draft(run.target.name))
