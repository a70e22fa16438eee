"""A run's versions and corrections, as plain data."""

from dataclasses import asdict, replace
from typing import Any

from openprogram.core.fields import path_text
from openprogram.core.values import to_plain
from openprogram.host.edits.versions import Versions
from openprogram.host.replay.corrections import fields_of
from openprogram.journal import Journal, Run, Version
from openprogram.journal.store import parse
from openprogram.journal.views import latest_code, latest_executed


def history_json(journal: Journal, run_id: str) -> list[dict[str, Any]]:
    """Oldest first. `changes` has each changed item's fields, and why they changed."""
    versions = Versions(journal, journal.get(run_id))
    return [version_json(versions, version) for version in versions.all()]


def version_json(versions: Versions, version: Version) -> dict[str, Any]:
    changes = versions.changes_of(version)
    return {
        "version": version.number,
        "kind": version.kind,
        "asked": version.asked,
        "created": version.created,
        "status": version.status,
        "usage": asdict(version.usage),
        "items": {"new": changes["new"], "changed": list(changes["changed"]), "removed": changes["removed"]},
        "changes": changes["changed"],
    }


def run_at(journal: Journal, run_id: str, number: int | None) -> tuple[Run, Version]:
    """The run as it stood at that version, by default the current one."""
    run = journal.get(run_id)
    versions = Versions(journal, run)
    version = versions.get(run.version if number is None else number)
    if number is None or (number == run.version and not run.follow_up):
        attempts = journal.attempts(run_id)
        return run, replace(version, code=latest_code(attempts), attempt=latest_executed(attempts))
    shown = replace(run, version=version.number, target=version.target, usage=version.usage, proposal=None)
    shown.replay = replace(run.replay, reuse=None)
    return versions.show(version, shown), version


def corrections_json(journal: Journal, run: Run) -> list[dict[str, Any]]:
    """Those in force. One whose item is not in the current version is `waiting`."""
    in_force = [correction for correction in journal.corrections(run.id) if not correction.discarded]
    in_force = [each for each in in_force if not (each.record and journal.is_discarded(run.id, each.record))]
    versions = Versions(journal, run)
    items = versions.items_of(versions.current) if in_force else {}
    not_applied = {entry["correction"] for entry in run.pending if entry["kind"] == "correction"}
    entries = []
    for correction in in_force:
        entry: dict[str, Any] = {"id": correction.id, "item": correction.item}
        is_field = correction.identity is None and correction.record is None
        entry["field" if is_field else "call"] = correction.name
        entry["value"] = to_plain(parse(correction.value))
        entry["replaced"] = {path_text(each.path) or "result": each.seen for each in fields_of(correction)}
        entry["state"] = "applied"
        if correction.id in not_applied:
            entry["state"] = "not applied"
        elif correction.item is not None and correction.item not in items:
            entry["state"] = "waiting"
        entries.append(entry)
    return entries
