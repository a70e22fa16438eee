"""A query stands without a doubt only if a second way comes to the same result."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.extracting.source import has_value
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.embedded.planner import sql
from openprogram.embedded.planner.checks import Trial, try_out, unasked_conditions
from openprogram.embedded.planner.examples import ask_planner
from openprogram.embedded.planner.sources import Source
from openprogram.embedded.planner.steps import Compute, TextStep
from openprogram.errors import OutputError
from openprogram.tables.table import Table

_SURE = 0.5  # the probability of a plan's least likely token
_SOUND = 0.4  # below this, a reading is more often right
_POSSIBLE = 0.2
_UNLIKE = 0.3  # the probability that a result is the kind of thing that was asked for
_MOST_READ = 3000  # characters of a table
_MOST_ROWS = 35
_ROWS_SHOWN = 3
_MOST_OTHER_WORDS = 3
_UNSURE = "The model is not sure of the query."


def by_reading(trial: Trial | None, task: str, source: Source) -> Trial | None:
    """Check a query against its table, or answer in its place. None if reading is no way to this answer.

    The model finds and compares rows well enough. It cannot add, nor keep a long list straight.
    """
    if source.kind != "table" or source.is_group or not 0 < len(source.table) <= _MOST_ROWS:
        return None
    if trial and not _gives_one_fact(trial):
        return None
    from openprogram.embedded.planner import reading

    rows = source.table.rows()
    text = reading.as_text(rows)
    if len(text) > _MOST_READ:
        return None
    cells = _cells(trial.results[0]) if trial else []
    is_sound = trial and not trial.doubts and trial.confidence >= _SOUND and _is_what_was_asked(trial, task)
    if trial and is_sound and trial.confidence >= _SURE and _is_borne_out(text, task, cells):
        return trial
    answer = ""
    with suppress(OutputError):
        answer = reading.read_answer(rows, task).strip()
    if not answer:
        return None
    if trial and cells and _are_same(answer, cells[0]):
        if any(cells):  # a wrong query and a careless reading both find nothing
            trial.doubts = [] if trial.confidence >= _POSSIBLE else [_UNSURE]
        return trial
    by_query = f"the query {trial.reply.strip()} gave {_listed(trial.results[0])}" if trial else "no query could run"
    both = f"When it was planned, reading the table gave {answer!r}, but {by_query}."
    is_number = answer[0].isdigit()
    if trial and (is_sound or (is_number and cells)):
        trial.doubts.append(both)
        return trial
    step = TextStep("read", (source,))
    return Trial(step, [source], [both], faults=(trial or try_out(step, task, [source])).faults)


def by_second_plan(first: Trial | None, second: Trial | None, task: str, *, look: bool) -> Trial | None:
    """The better of two plans from different prompts. It has a doubt unless they agree.

    Without `look`, no result is shown to the model or put in the draft.
    """
    trials = [trial for trial in (first, second) if trial]
    if not trials:
        return None
    agree = len(trials) == 2 and _agree(trials[0], trials[1])
    for trial in trials:
        trial.doubts += unasked_conditions(trial, task)
    trials.sort(key=_merit)
    for trial in trials[:1] if agree else trials:
        if look and not trial.asked and not _is_what_was_asked(trial, task):
            trial.doubts.append("Its result does not look like what the task asks for.")
    if agree:
        if max(trial.confidence for trial in trials) < _SURE and not trials[0].asked:
            trials[0].doubts.append(_UNSURE)
        return trials[0]
    best, *others = sorted(trials, key=_merit)
    if others and len(others[0].faults) == len(best.faults):
        other = others[0]
        gave = f", which gave {_listed(other.results[0])}" if look and not other.asked else ""
        best.doubts.append(f"Another plan was {one_line(other.reply.strip(), 300)}{gave}.")
    else:
        best.doubts.append("No second plan could be made to check it.")
    return best


def _merit(trial: Trial) -> tuple[int, int, float]:
    """Less is better."""
    return len(trial.faults), len(trial.doubts), -trial.confidence


def _gives_one_fact(trial: Trial) -> bool:
    assert isinstance(trial.step, Compute)
    query = trial.step.queries[0]
    return not (trial.asked or query.action or sql.adds_up(query.sql)) and len(trial.results[0]) <= 1


def _is_borne_out(table: str, task: str, cells: Sequence[Any]) -> bool:
    asked = f"{task}\nIs the answer {one_line(', '.join(map(str, cells)), 100)}? Reply YES or NO."
    request = ModelRequest((Message("system", table), Message("user", asked)), role="planner", choices=("YES", "NO"))
    return ask(request).reply.text == "YES"


def _is_what_was_asked(trial: Trial, task: str) -> bool:
    """The model sees the result. One that is saved, or acted on, has another form than the task's answer."""
    assert isinstance(trial.step, Compute)
    result = trial.results[0]
    if trial.step.queries[0].action or not len(result):
        return True
    names = [name if len(name) <= 40 else "value" for name in result.columns]
    rows = [zip(names[:4], row.values(), strict=False) for row in result.rows(_ROWS_SHOWN)]
    shown = [", ".join(f"{name} = {one_line(repr(cell), 40)}" for name, cell in row) for row in rows]
    more = [f"and {len(result) - len(rows)} more rows"] if len(result) > len(rows) else []
    reply = ask_planner("results", f"Task: {task}\nResult: {'; '.join([*shown, *more])}", choices=("YES", "NO"))
    return (reply.probabilities or {reply.text: 1.0}).get("YES", 0.0) > _UNLIKE


def _agree(one: Trial, other: Trial) -> bool:
    """One may give more columns. Where a model is still to fill in columns, only the plans' outlines are compared."""
    assert isinstance(one.step, Compute) and isinstance(other.step, Compute)
    if one.asked or other.asked:
        return bool(one.asked and other.asked) and one.step.outline == other.step.outline
    actions = [[(query.action, query.output) for query in step.queries] for step in (one.step, other.step)]
    if actions[0] != actions[1]:
        return False
    return all(map(_have_same_rows, one.results, other.results))


def _have_same_rows(one: Table, other: Table) -> bool:
    """Rows and columns may be in any order, but the same cells must stand together in a row."""
    if len(one) != len(other):
        return False
    narrow, wide = sorted((_as_texts(one), _as_texts(other)), key=len)
    counts = list(map(Counter, wide))
    partners: list[int] = []
    for column in narrow:
        count = Counter(column)
        alike = [at for at, each in enumerate(counts) if each == count]
        if not alike:
            return False
        partners.append(next((at for at in alike if at not in partners), alike[0]))
    return Counter(zip(*narrow, strict=True)) == Counter(zip(*(wide[at] for at in partners), strict=True))


def _as_texts(table: Table) -> list[list[str]]:
    return [list(map(_rounded, column)) for column in table.columns.values()]


def _rounded(cell: object) -> str:
    """Only one of two queries may round."""
    if not isinstance(cell, int | float):
        return str(cell)
    return f"{cell:.1f}" if abs(cell) >= 1 else f"{cell:.2g}"


def _are_same(answer: str, cell: object) -> bool:
    """A cell may say more than the answer, as "at Leeds" does. An answer may say a little more than the cell."""
    is_short = len(answer.split()) <= len(str(cell).split()) + _MOST_OTHER_WORDS
    return (is_short and has_value(answer, str(cell))) or has_value(str(cell), answer)


def _cells(result: Table) -> list[Any]:
    return [cell for row in result.rows(1) for cell in row.values() if cell is not None]


def _listed(result: Table) -> str:
    rows = [", ".join(one_line(str(cell), 60) for cell in list(row.values())[:4]) for row in result.rows(_ROWS_SHOWN)]
    return "; ".join([*rows, f"and {len(result) - len(rows):,} more"] if len(result) > len(rows) else rows) or "nothing"
