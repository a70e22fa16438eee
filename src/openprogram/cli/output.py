"""Printing: results to stdout, everything else to stderr, and no control character to a terminal."""

import codecs
import io
import json
import sys
from dataclasses import asdict
from typing import Any

from openprogram.core import text as texts
from openprogram.core.text import count, duration, item_label, money, one_line, printable
from openprogram.host.state.advice import better_model_line, corrections_line, next_step, reuse_line, way_back
from openprogram.journal import Run, Usage

_MOST_MISSING = 20
EXIT_CODES = {"completed": 0, "failed": 1, "refused": 2, "paused": 3, "incomplete": 4, "cancelled": 130}
_MAX_WRAPPED_ROWS = 1000


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    """In a pipe the text is data, and stays as it is."""
    text = printable(text) if sys.stdout.isatty() else text
    if isinstance(sys.stdout, io.TextIOWrapper) and codecs.lookup(sys.stdout.encoding).name == "ascii":
        sys.stdout.reconfigure(encoding="utf-8")  # the C locale of a cron job is no one's choice of encoding
    data = text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    print(data, end="" if text.endswith("\n") else "\n")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def text_or_json(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, indent=2)


def print_value(value: Any) -> None:
    """Records are a table at a terminal, and JSON in a pipe."""
    columns = texts.columns_of(value) if sys.stdout.isatty() else []
    if columns:
        print_table(columns, value)
    else:
        print_text(text_or_json(value))


def print_table(columns: list[str], rows: list[dict[str, Any] | None]) -> None:
    """Long cells wrap, and nothing is left out."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def column(name: str) -> Column:
        is_numeric = all(type((row or {}).get(name)) in (int, float, type(None)) for row in rows)
        return Column(Text(printable(name)), justify="right" if is_numeric else "left", overflow="fold")

    console = Console()
    cells = [[printable(texts.as_text((row or {}).get(name))) for name in columns] for row in rows]
    if len(rows) > _MAX_WRAPPED_ROWS or console.width < 8 * len(columns):  # wrapping would be slow, or unreadable
        _print_unwrapped(columns, cells)
        return
    table = Table(*map(column, columns), box=None, pad_edge=False)
    for line in cells:
        table.add_row(*map(Text, line))
    console.print(table)


def _print_unwrapped(columns: list[str], cells: list[list[str]]) -> None:
    lines = [[printable(name) for name in columns]]
    for row in cells:
        lines.append([" ".join(cell.split()) for cell in row])
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    print_text("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def item_line(item: dict[str, Any]) -> str:
    ending = texts.as_text(item["result"]) if item["state"] == "done" else f"{item['state']}: {item['error'] or ''}"
    label = item_label(item.get("name", item["item"]))
    return f"{item['index']:>4}  {label} -> {one_line(ending.removesuffix(': '), 400)}"


def _sample_lines(entry: dict[str, Any]) -> list[str]:
    rest = entry["estimate"]
    if not rest:
        return []
    cost = "an unknown cost" if rest["cost"] is None else money(rest["cost"])
    return [
        f"Tried {entry['tried']} of {entry['total']} items:",
        *map(item_line, entry["items"]),
        f"Estimate for the other {count(rest['items'], 'item')}: {count(rest['model_requests'], 'model request')}, "
        f"{cost}, {duration(rest['seconds'])}. Calls after the for_each are not counted",
    ]


def print_refusal(kind: str, message: str, as_json: bool) -> int:
    say(f"error: {message}")
    if as_json:
        print_json(
            {
                "run": None,
                "status": "refused",
                "result": None,
                "error": {"type": kind, "message": message},
                "warnings": [],
                "pending": [],
                "missing": [],
                "usage": asdict(Usage()),
            }
        )
    return EXIT_CODES["refused"]


def usage_line(usage: Usage) -> str:
    noun = "model request" if usage.model_requests == 1 else "model requests"
    parts = [f"{usage.model_requests} {noun}"]
    if usage.replayed:
        parts.append(f"{usage.replayed} replayed")
    if tokens := usage.input_tokens + usage.output_tokens:
        parts.append(f"{tokens:,} tokens")
    if usage.cost is None:
        parts.append("cost unknown")
    elif usage.cost:
        parts.append(f"${usage.cost:.4f}")
    return ", ".join(parts)


def _says_what_it_waits_for(run: Run) -> bool:
    return any(entry["kind"] == "correction" or entry.get("estimate") for entry in run.pending)


def status_lines(run: Run) -> list[str]:
    """How a run stands. The last line says how to go on."""
    lines = []
    if run.error and not (run.error.type == "InputNeeded" and _says_what_it_waits_for(run)):
        lines.append(run.error.traceback.rstrip() or f"{run.error.type}: {run.error.message}")
    for entry in run.pending:
        if entry["kind"] == "sample":
            lines += _sample_lines(entry)
            continue
        if entry["kind"] == "correction":
            lines.append(entry["message"])
            continue
        if entry["kind"] == "conflict":
            lines.append(f"conflict in {entry['path']}: {entry['reason']}")
            continue
        options = f" ({' / '.join(entry['options'])})" if entry.get("options") else ""
        item = f", of {entry['item']}" if "item" in entry else ""
        lines.append(f"{entry['kind']} {entry['id']}{item}: {entry.get('question') or entry.get('call')}{options}")
        if "earlier" in entry:
            lines.append(f"  It may repeat the earlier {entry['earlier']}")
    lines += [f"missing: {entry['message']}" for entry in run.missing[:_MOST_MISSING]]
    if len(run.missing) > _MOST_MISSING:
        lines.append(f"missing: {len(run.missing) - _MOST_MISSING:,} more, which --json lists")
    if reuse := reuse_line(run):
        lines.append(reuse)
    if corrections := corrections_line(run):
        lines.append(corrections)
    if not run.is_unchanged:
        at_version = f" at version {run.version}" if run.version > 1 else ""
        lines.append(f"Run {run.id} {run.status}{at_version}: {usage_line(run.usage)}")
    return [*lines, *filter(None, [better_model_line(run), way_back(run), next_step(run)])]


def print_run(run: Run, as_json: bool) -> int:
    """Print the end of a run, and give its exit code."""
    if run.target.kind == "question":
        return _print_question(run, as_json)
    if run.answer is not None:
        say(f"That was taken as a question, so run {run.id} is as it was")
        return _print_answer(run.to_json(), as_json)
    if not as_json and run.result is not None:
        print_value(run.result)
        sys.stdout.flush()
    say("\n".join(status_lines(run)))
    if as_json:
        print_json(run.to_json())
    return EXIT_CODES.get(run.status, 1)


def _print_question(question: Run, as_json: bool) -> int:
    from openprogram.host.runs.asking import answer_of

    printed = {"run": question.target.about, "answer": answer_of(question), "usage": asdict(question.usage)}
    say(f"Answered with {usage_line(question.usage)}")
    return _print_answer(printed, as_json)


def _print_answer(printed: dict[str, Any], as_json: bool) -> int:
    if as_json:
        print_json(printed)
    else:
        print_text(printed["answer"])
    return 0
