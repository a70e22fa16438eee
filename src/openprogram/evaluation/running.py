"""Go through the rows, keeping each result on disk until the last is in."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from openprogram.core.model_config import resolve
from openprogram.core.plugin import embedded_engine
from openprogram.core.settings import Settings, home
from openprogram.core.wire import digest
from openprogram.errors import Refused
from openprogram.evaluation.report import Report, Result
from openprogram.evaluation.rows import Row, TaskRow
from openprogram.evaluation.trials import try_judgment, try_task
from openprogram.host.state.events import Listener
from openprogram.host.state.model_pool import ModelPool


def evaluate_rows(
    rows: Sequence[Row],
    ways: Sequence[Mapping[str, Any]],
    *,
    on_way: Callable[[int], None],
    on_result: Callable[[Result], None],
    listener: Listener,
    baseline: bool = False,
    fresh: bool = False,
    task_seconds: float = 600,
) -> list[Report]:
    """A report for each of the `ways`, which hold settings. `on_way` is given each one's number as it begins.

    The same rows, models and method go on where they were interrupted, unless `fresh`.
    """
    if baseline:
        rows = [row for row in rows if not isinstance(row.content, TaskRow)]
        if not rows:
            raise Refused("Tasks have no plain method. Use --baseline with checks or routes")
    files = [_progress_file(rows, Settings.load(given), baseline, task_seconds) for given in ways]
    if fresh:
        _remove(files)
    reports = []
    for number, (given, file) in enumerate(zip(ways, files, strict=True)):
        on_way(number)
        model = _checked_model(Settings.load(given), rows[0])
        done = _read(file)
        with _appending(file) as progress:
            for row in rows:
                if (row.set, row.number) not in done:
                    result = _measure(row, given, listener, baseline, task_seconds)
                    done[row.set, row.number] = result
                    print(f"\n{json.dumps(asdict(result))}", end="", file=progress, flush=True)
                on_result(done[row.set, row.number])
        reports.append(Report(model, baseline, [done[row.set, row.number] for row in rows]))
    _remove(files)
    return reports


def _checked_model(settings: Settings, first: Row) -> str:
    with closing(ModelPool(settings)) as models:
        models.check_named()
        model = models.get(None, "work" if isinstance(first.content, TaskRow) else "judge")
        models.check(model)
    return model.info.name


def _progress_file(rows: Sequence[Row], settings: Settings, baseline: bool, task_seconds: float) -> Path:
    named = [settings.model, settings.judge_model, settings.planner_model, settings.second_judge]
    key = digest([named, baseline, task_seconds, [[row.number, row.content.model_dump()] for row in rows]])
    return home() / "evaluations" / f"{key}.jsonl"


def _appending(file: Path) -> TextIO:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("a", encoding="utf-8")
    except OSError as error:
        raise Refused(f"The results cannot be kept in {file.parent}: {error.strerror}") from None


def _remove(files: Sequence[Path]) -> None:
    for file in files:
        with suppress(FileNotFoundError, NotADirectoryError):
            file.unlink()


def undecided_model(given: Mapping[str, Any]) -> str | None:
    """The model, if it is a GGUF file of the user's choice and nothing says yet whether it is `general`."""
    name = Settings.load(given).model
    model = resolve(name).model if name else None
    return name if model and model.name.startswith("local:") and model.general is None else None


def _measure(row: Row, given: Mapping[str, Any], listener: Listener, baseline: bool, task_seconds: float) -> Result:
    started = time.monotonic()
    cpu_before = embedded_engine().cpu_seconds()
    if isinstance(row.content, TaskRow):
        trial = try_task(row.content, given, listener, task_seconds)
    else:
        trial = try_judgment(row.content, given, listener, baseline)
    cpu_after = embedded_engine().cpu_seconds()
    return Result(
        set=row.set,
        row=row.number,
        kind=row.content.kind,
        outcome=trial.outcome,
        asked=trial.asked,
        detail=trial.detail,
        requests=trial.usage.model_requests,
        tokens=trial.usage.input_tokens + trial.usage.output_tokens,
        seconds=round(time.monotonic() - started, 2),
        cpu_seconds=round(max(0, cpu_after - cpu_before), 2) if cpu_after else None,
        run=trial.run,
        warned=trial.warned,
        confidence=trial.confidence,
    )


def _read(file: Path) -> dict[tuple[str, int], Result]:
    results = []
    with suppress(OSError):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a kill may have cut a line short
                results.append(Result(**json.loads(line)))
    return {(result.set, result.row): result for result in results}
