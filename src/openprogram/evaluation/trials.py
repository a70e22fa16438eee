"""Put one row to the model, through the same code that users' workflows take."""

import re
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openprogram.agentic_programming import route
from openprogram.agentic_programming.judging import judge
from openprogram.agentic_programming.judging.judge import text_to_judge
from openprogram.agentic_programming.judging.openings import request
from openprogram.agentic_programming.judging.reading import decide
from openprogram.core.text import one_line
from openprogram.errors import OpenProgramError, ProviderUnavailable
from openprogram.evaluation.answers import gives
from openprogram.evaluation.report import Outcome
from openprogram.evaluation.rows import CheckRow, RouteRow, TaskRow
from openprogram.host.runs.drive import drive
from openprogram.host.runs.in_process import Runtime
from openprogram.host.runs.manage import remove
from openprogram.host.runs.prepare import prepare_task
from openprogram.host.state.events import Event, Listener
from openprogram.host.state.limits import Latch
from openprogram.journal import Usage, open_journal
from openprogram.journal.views import CallInfo


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    asked: str
    detail: str
    usage: Usage
    run: str | None = None
    warned: bool = False
    confidence: float | None = None


def try_judgment(row: CheckRow | RouteRow, given: Mapping[str, Any], listener: Listener, baseline: bool) -> Trial:
    """The row's run is not kept."""
    verdicts: list[CallInfo] = []

    def listen(event: Event) -> None:
        if event.type == "end" and event.call and event.call.kind == "llm":
            verdicts.append(event.call)
        listener(event)

    runtime = Runtime(on_event=listen, **given)
    run_id = None
    outcome: Outcome
    try:
        with runtime:
            run_id = runtime.id
            right, detail = _check(row, baseline) if isinstance(row, CheckRow) else _route(row, baseline)
            outcome = "right" if right else "wrong"
    except (OpenProgramError, ValueError) as error:
        if run_id is None:
            raise
        outcome = "failed"
        detail = f"{type(error).__name__}: {error}"
    finally:
        if run_id:
            with open_journal() as journal:
                remove(journal, run_id)
    asked = f"{row.condition} | {row.text}" if isinstance(row, CheckRow) else f"{row.question} | {row.context}"
    if not verdicts:
        return Trial(outcome, asked, detail, runtime.usage)
    last = verdicts[-1]
    return Trial(outcome, asked, detail, runtime.usage, warned=last.doubtful, confidence=last.confidence)


def _check(row: CheckRow, baseline: bool) -> tuple[bool, str]:
    if baseline:
        prompt = f"Evaluate: {row.condition}?\n\n{row.text}\n\nAnswer YES or NO."
        holds = decide(request(None, prompt, None, choices=("YES", "NO"))).choice == "YES"
        reason = ""
    else:
        verdict = judge(row.condition, row.text)
        holds = verdict.holds
        reason = f": {verdict.reason}"
    return holds == row.holds, f"{'YES' if holds else 'NO'}{reason}"


def _route(row: RouteRow, baseline: bool) -> tuple[bool, str]:
    if baseline:
        prompt = f"{row.question}\n\n{row.context}\n\nOptions: {', '.join(row.options)}\nReply with one option."
        choice = decide(request(None, prompt, None, choices=tuple(row.options))).choice
    else:
        choice = route(row.question, row.options, row.context)
    if choice == row.answer:
        return True, choice
    return False, f"{choice}, not {row.answer}"


def try_task(row: TaskRow, given: Mapping[str, Any], listener: Listener, seconds: float) -> Trial:
    """Run `do` in a temporary workspace, for `seconds` over all attempts. The run is kept, for `show`."""
    with tempfile.TemporaryDirectory(prefix="openprogram-eval-") as folder, open_journal() as journal:
        for name, text in row.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, encoding="utf-8")
        claim = prepare_task(journal, row.task, {**given, "workspace": folder, "allow": row.allow})
        latch = Latch()
        timer = threading.Timer(seconds, latch.cancel)
        timer.start()
        try:
            run = drive(journal, claim, listener, None, latch)
        except KeyboardInterrupt:
            latch.cancel()
            raise
        finally:
            is_late = timer.finished.is_set()
            timer.cancel()
        if run.has_returned:
            faults = _faults(row, text_to_judge(run.result), Path(folder))
            if row.answer and not gives(run.result, row.answer):
                faults.append(f"{one_line(text_to_judge(run.result), 100)}, not {', '.join(row.answer)}")
            doubts = [*run.warnings, *(entry["message"] for entry in run.missing)]
            detail = "; ".join(faults + doubts)
            return Trial("wrong" if faults else "right", row.task, detail, run.usage, run.id, bool(doubts))
    if run.status == "cancelled" and not is_late:
        raise KeyboardInterrupt
    if run.error and run.error.type == ProviderUnavailable.__name__:
        raise ProviderUnavailable(run.error.message)
    why = f"{run.error.type}: {run.error.message}" if run.error else run.status
    return Trial("failed", row.task, f"Not done in {seconds:g} s" if is_late else why, run.usage, run.id)


def _faults(row: TaskRow, result: str, workspace: Path) -> list[str]:
    faults = []
    for name, expected in row.expect.items():
        file = workspace / name
        if name != "result" and not (file.is_file() and file.resolve().is_relative_to(workspace.resolve())):
            faults.append(f"{name} is missing")
            continue
        text = (result if name == "result" else file.read_text(encoding="utf-8", errors="replace")).casefold()
        faults += [f"{name} lacks {words!r}" for words in expected.has if not _has(text, words)]
        faults += [f"{name} has {words!r}" for words in expected.lacks if _has(text, words)]
    return faults


def _has(text: str, words: str) -> bool:
    """A number must stand whole: 26 is in "26.0", but not in "126" or "26.5"."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", words):
        return any(float(number) == float(words) for number in re.findall(r"[0-9]+(?:\.[0-9]+)?", text))
    return words.casefold() in text
