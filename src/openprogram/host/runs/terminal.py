"""Putting a question to the person at the terminal."""

import contextlib
import sys

from openprogram.core.text import printable
from openprogram.errors import Refused
from openprogram.host.edits.pending import chosen_option
from openprogram.host.state.events import Asker


def terminal_asker() -> Asker | None:
    return _ask if sys.stdin and sys.stdin.isatty() else None


def _ask(question: str, options: list[str] | None) -> str | None:
    numbered = {str(number): option for number, option in enumerate(options or (), 1)}
    print(printable("\n".join([question, *(f"  {n}. {option}" for n, option in numbered.items())])), file=sys.stderr)
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        # Unbuffered, so that a question abandoned by Ctrl-C holds no lock when Python exits.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as terminal:
            line = terminal.readline().decode(errors="replace")
        if not line:
            return None
        with contextlib.suppress(Refused):
            return chosen_option(line.strip(), options)
        if line.strip() in numbered:
            return numbered[line.strip()]
        print("Type one of the options, or its number.", file=sys.stderr)
