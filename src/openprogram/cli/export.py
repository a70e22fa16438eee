"""`export`."""

from openprogram.cli.options import Json
from openprogram.cli.output import print_json, say
from openprogram.journal import open_journal
from openprogram.testing import export as exports


def export(run: str, file: str, /, *, json: Json = False) -> None:
    """Save a run's calls as JSON, for a test to replay. The file holds real prompts, replies and tool results.

    Args:
        run: The run's id.
        file: The file to write. Give it to openprogram.testing.replayed.
    """
    with open_journal() as journal:
        exported = exports.export(journal, run, file)
    if json:
        print_json({"run": run, "file": file, "calls": len(exported.calls), "warnings": [exports.NOTICE]})
    else:
        say(f"Exported {len(exported.calls):,} calls of run {run} to {file}. {exports.NOTICE}")
