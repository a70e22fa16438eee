"""What a resume or a rerun would discard or repeat, worked out before anything is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from openprogram.host.edits.rewind import Edits, Rewind
from openprogram.host.replay.records import Record
from openprogram.host.runs.resuming import resumed_settings
from openprogram.journal import Journal, Run
from openprogram.journal.views import latest_executed

_MODELS = ("model", "judge_model")


@dataclass(frozen=True)
class Preview:
    """Counts of the latest attempt's calls. Those that use a changed result follow it, and cannot be counted yet.

    `requests` are asked again and `writes` made again; `answers` and `corrections` are lost.
    """

    requests: int
    writes: int
    answers: int
    corrections: int
    kept_requests: int
    kept_once: int
    model_changed: bool


def preview(journal: Journal, run: Run, given: Mapping[str, Any], wanted: Rewind) -> Preview:
    """Raises Refused where the action itself would."""
    edits, settings = Edits(journal, run, wanted), resumed_settings(run, given)
    gone, number = edits.discard | edits.replaced, latest_executed(journal.attempts(run.id))
    used = [record for record in edits.records.values() if record.claimed[0] == number and record.usable]
    old, new = ({getattr(each, name) or each.model for name in _MODELS} for each in (run.settings, settings))

    def is_asked_again(record: Record) -> bool:
        return record.id in edits.discard or record.row.name in old - new or (wanted.rerun and record.state == "failed")

    requests = [record for record in used if record.row.kind == "model" and record.id not in edits.replaced]
    again = sum(map(is_asked_again, requests))
    return Preview(
        requests=again,
        writes=sum(record.effect == "write" and (wanted.rerun or record.id in gone) for record in used),
        answers=sum(record.row.name in ("ask_user", "approve") and record.id in gone for record in used),
        corrections=sum(row.id in edits.discard for row in edits.records.corrections.values())
        + sum(record.corrected and record.id in gone for record in used),
        kept_requests=len(requests) - again,
        kept_once=sum(record.effect == "once" and record.state == "done" for record in used),
        model_changed=old != new,
    )
