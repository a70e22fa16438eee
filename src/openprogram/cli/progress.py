"""A run's progress on stderr: plain lines in a pipe, and a live tree at a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from openprogram.cli.plain_lines import PlainLines


@contextlib.contextmanager
def progress() -> Iterator[PlainLines]:
    if sys.stderr.isatty():
        from openprogram.cli.live_tree import LiveTree

        with LiveTree() as tree:
            yield tree
    else:
        lines = PlainLines()
        yield lines
        lines.end_line()
