"""Printing: results to stdout, everything else to stderr, and no control character to a terminal."""

import codecs
import io
import json
import sys
from dataclasses import asdict
from typing import Any

from openprogram.core.text import printable
from openprogram.host.advice import next_step
from openprogram.journal import Run, Usage

EXIT_CODES = {"completed": 0, "failed": 1, "refused": 2, "paused": 3, "cancelled": 130}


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


def as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, indent=2)


def print_refusal(kind: str, message: str, as_json: bool) -> int:
    say(f"error: {message}")
    if as_json:
        blank = {"run": None, "status": "refused", "result": None, "error": {"type": kind, "message": message}}
        print_json({**blank, "warnings": [], "pending": [], "usage": asdict(Usage())})
    return EXIT_CODES["refused"]


def usage_line(usage: Usage) -> str:
    parts = [f"{usage.model_requests} model request{'s' * (usage.model_requests != 1)}"]
    parts += [f"{usage.replayed} replayed"] if usage.replayed else []
    parts += [f"{tokens:,} tokens"] if (tokens := usage.input_tokens + usage.output_tokens) else []
    parts += ["cost unknown"] if usage.cost is None else [f"${usage.cost:.4f}"] if usage.cost else []
    return ", ".join(parts)


def standing(run: Run) -> list[str]:
    """How a run stands. The last line says how to go on."""
    lines = []
    if run.error:
        lines.append(run.error.traceback.rstrip() or f"{run.error.type}: {run.error.message}")
    for entry in run.pending:
        options = f" ({' / '.join(entry['options'])})" if entry.get("options") else ""
        lines.append(f"{entry['kind']} {entry['id']}: {entry.get('question') or entry.get('call')}{options}")
    lines.append(f"Run {run.id} {run.status}: {usage_line(run.usage)}")
    return [*lines, *filter(None, [next_step(run)])]


def print_run(run: Run, as_json: bool) -> int:
    """Print the end of a run, and give its exit code."""
    if not (as_json or run.result is None):
        print_text(as_text(run.result))
        sys.stdout.flush()
    say("\n".join(standing(run)))
    if as_json:
        print_json(run.to_json())
    return EXIT_CODES.get(run.status, 1)
