"""`history`, `revert`, `decline`, `corrections` and `prune`."""

import time
from typing import Any

from openprogram.cli.options import Json, Shared
from openprogram.cli.output import print_json, print_text, say, usage_line
from openprogram.core.text import as_text, count, item_label, one_line, printable
from openprogram.host.runs import pruning, reverting
from openprogram.host.runs.history import corrections_json, history_json
from openprogram.journal import Usage, open_journal

_MOST_ITEMS = 10
_MOST_FIELDS = 5
_CAUSES = {"file": "its file", "program": "the program", "model": "the model", "correction": "a correction"}


def history(run: str, /, *, cluster: Shared = False, json: Json = False) -> None:
    """List a run's versions, oldest first, with what was asked, what it cost and which items changed.

    Args:
        run: The run's id.
    """
    with open_journal(shared=cluster) as journal:
        entries = history_json(journal, run)
    if json:
        print_json(entries)
    else:
        print_text(printable("\n".join(line for entry in entries for line in version_lines(entry))))


def version_lines(entry: dict[str, Any]) -> list[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["created"]))
    asked = f"{entry['kind']}: {one_line(entry['asked'], 200)}" if entry["asked"] else entry["kind"]
    facts = [when, entry["status"], usage_line(Usage(**entry["usage"] | {"replayed": 0}))]
    facts += [f"{len(names):,} {change}" for change, names in entry["items"].items() if names]
    lines = [f"{entry['version']}. {asked}", f"   {', '.join(facts)}"]
    for name, change in list(entry["changes"].items())[:_MOST_ITEMS]:
        fields = [_field_change(field, values) for field, values in list(change["fields"].items())[:_MOST_FIELDS]]
        lines.append(f"   {item_label(name)}: {'; '.join(fields)} (by {_CAUSES[change['why']]})")
    if len(entry["changes"]) > _MOST_ITEMS:
        lines.append("   ... and more, which --json lists")
    return lines


def _field_change(field: str, values: dict[str, Any]) -> str:
    before, after = (
        one_line(as_text(values[side]), 40) if side in values else "(none)" for side in ("before", "after")
    )
    return f"{one_line(field, 40)} {before} -> {after}"


def revert(run: str, version: int, /, *, cluster: Shared = False, json: Json = False) -> None:
    """Make an earlier version current again, with its code, corrections, result and files. No model is asked.

    Args:
        run: The run's id.
        version: Its number, as `history` lists it.
    """
    with open_journal(shared=cluster) as journal:
        reverted = reverting.revert(journal, run, version)
    say(f"Run {run} is back at version {version}, as version {reverted.version}. It is {reverted.status}")
    if json:
        print_json(reverted.to_json())


def decline(run: str, /, *, cluster: Shared = False, json: Json = False) -> None:
    """Drop the draft that `amend --plan-only` proposed.

    Args:
        run: The run's id.
    """
    from openprogram.host.runs import amending

    with open_journal(shared=cluster) as journal:
        declined = amending.decline(journal, run)
    say(f"The proposal is declined. Run {run} stays at version {declined.version}")
    if json:
        print_json(declined.to_json())


def corrections(run: str, /, *, cluster: Shared = False, json: Json = False) -> None:
    """List a run's corrections. `correct --undo ID` takes one back.

    Args:
        run: The run's id.
    """
    with open_journal(shared=cluster) as journal:
        entries = corrections_json(journal, journal.get(run))
    if json:
        print_json(entries)
    elif not entries:
        say(f"Run {run} has no corrections")
    else:
        print_text(printable("\n".join(map(_correction_line, entries))))


def _correction_line(entry: dict[str, Any]) -> str:
    item = "" if entry["item"] is None else f"{item_label(entry['item'])}  "
    what = entry["field"] if "field" in entry else f"{entry['call']}()"
    return f"{entry['id']:>3}  {item}{one_line(what, 60)}={one_line(as_text(entry['value']), 100)}  [{entry['state']}]"


def prune(run: str, /, *, keep: int = 2, cluster: Shared = False, json: Json = False) -> None:
    """Remove a run's old versions. Its `once` calls, answers and corrections always stay.

    Args:
        run: The run's id.
        keep: How many of the latest versions to keep. The last one that completed is kept too.
    """
    with open_journal(shared=cluster, to_free_space=True) as journal:
        pruned = pruning.prune(journal, run, keep)
    say(f"Pruned {count(pruned.versions, 'version')} of run {run}, with {count(pruned.calls, 'call')}")
    if json:
        print_json({"run": run, **pruned._asdict()})
