"""Starting a run with another's replies, corrections and `once` records."""

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from openprogram.core.settings import Settings, home
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.replay.records import Record, Records
from openprogram.journal import Journal, Reuse, Run, Target, history
from openprogram.journal.database import Statement
from openprogram.journal.rows import ALWAYS, BY_KEY, ReplayState


@dataclass(frozen=True)
class Inheritance:
    """The new run starts as if it were a rerun of the other: those records come from before its clock's `since`."""

    replay: ReplayState
    copying: list[Statement]


def inheritance(journal: Journal, run_id: str | None, *, only_once_calls: bool = False) -> Inheritance:
    if run_id is None:
        return Inheritance(ReplayState(), [])
    with journal.claim(run_id) as claim:
        run = claim.run
        calls = history.current_calls(journal, run, everything=True)
        records = Records(calls, run.replay.since, journal.corrections(run_id))
        wanted = [record for record in records.values() if record.effect == "once" or not only_once_calls]
        kept = [(record.id, *_how_kept(record)) for record in wanted if _is_inherited(record)]
        if only_once_calls and not kept:
            return Inheritance(ReplayState(), [])
        since = max(1, history.clock(journal, run))
        replay = ReplayState(since, reuse=Reuse(), ignores_globals=run.replay.ignores_globals)
        if only_once_calls:
            return Inheritance(replace(replay, reuse=None, repeats_run=run_id), [history.copying_calls(claim, kept)])
        return Inheritance(replay, [history.copying_calls(claim, kept), history.copying_corrections(claim)])


def from_unfinished_twin(journal: Journal, target: Target, settings: Settings) -> Inheritance:
    """The `once` records of the last run of this very command in this folder, if that did not complete."""
    twins = (run for run in journal.runs_of(target) if run.settings.workspace == settings.workspace)
    twin = next((run for run in twins if not run.replay.repeats_run), None)
    if twin and _has_more_to_do(twin):
        with contextlib.suppress(Refused):  # it has just been resumed
            return inheritance(journal, twin.id, only_once_calls=True)
    return inheritance(journal, None)


def _has_more_to_do(run: Run) -> bool:
    if run.has_returned:
        return any(entry["kind"] in ("item", "send") for entry in run.missing)
    return run.status != "running"


def _is_inherited(record: Record) -> bool:
    if not record.usable or record.state == "failed":
        return False
    return record.row.kind == "model" or record.effect == "once" or record.correction is not None


def _how_kept(record: Record) -> tuple[int, str | None]:
    """Its `kept` and its `inner_once`."""
    if record.row.kind == "model":
        return BY_KEY, None
    inner = record.once_calls_inside()
    return ALWAYS, dumps(inner) if inner else None


def _note_of(package: str) -> Path:
    return home() / "saved-from" / f"{package}.json"


def note_saved_from(package: str, run: Run) -> None:
    """It is kept in the home, since it means nothing to those whom the package is shared with."""
    _note_of(package).parent.mkdir(parents=True, exist_ok=True)
    _note_of(package).write_text(json.dumps({"run": run.id, "created": run.created}), encoding="utf-8")


def was_saved_as(run: Run, package: str) -> bool:
    """The id of a run that was removed may be another's now. The notes of earlier releases cannot tell."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(_note_of(package).read_bytes())
        return bool(note["run"] == run.id and note.get("created", run.created) == run.created)
    return False


def run_saved_as(journal: Journal, target: Target, settings: Settings) -> str | None:
    """The run that a package was saved from, if this is the package's first run in that run's folder."""
    package = target.name.partition("@")[0]
    if target.kind != "package":
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, Refused):  # without the note, it pays again
        note = json.loads(_note_of(package).read_bytes())
        source = journal.get(note["run"])
        first = journal.find(note["first_run"]) if "first_run" in note else None
        has_run = first is not None and first.has_returned
        if not has_run and source.settings.workspace == settings.workspace:
            return source.id
    return None


def note_first_run(package: str, run_id: str) -> None:
    with contextlib.suppress(ValueError):  # another first run is writing it
        note = json.loads(_note_of(package).read_bytes())
        _note_of(package).write_text(json.dumps({**note, "first_run": run_id}), encoding="utf-8")
