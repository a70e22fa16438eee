"""What a resume or a rerun would discard or repeat, worked out before anything is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from openprogram.core.settings import Settings
from openprogram.host.edits.rewind import Edits, Rewind
from openprogram.host.replay.records import Record
from openprogram.host.runs.resuming import resumed_settings
from openprogram.journal import Journal, Run
from openprogram.journal.rows import DISCARDED
from openprogram.journal.views import latest_executed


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
    edits = Edits(journal, run, wanted)
    gone = edits.discard | edits.replaced
    number = latest_executed(journal.attempts(run.id))
    used = [record for record in edits.records.values() if record.used_in == number and record.usable]
    old_models = _models(run.settings)
    new_models = _models(resumed_settings(run, given))

    def is_asked_again(record: Record) -> bool:
        is_failure_retried = wanted.rerun and record.state == "failed"
        return record.id in edits.discard or record.row.name in old_models - new_models or is_failure_retried

    requests = [record for record in used if record.row.kind == "model" and record.id not in edits.replaced]
    again = sum(map(is_asked_again, requests))
    lost = {correction.id for correction in edits.corrections.values() if correction.discarded == DISCARDED}
    lost |= {record.correction.id for record in used if record.correction and record.id in gone}
    return Preview(
        requests=again,
        writes=sum(record.effect == "write" and (wanted.rerun or record.id in gone) for record in used),
        answers=sum(record.row.trait == "question" and record.id in gone for record in used),
        corrections=len(lost),
        kept_requests=len(requests) - again,
        kept_once=sum(record.effect == "once" and record.state == "done" for record in used),
        model_changed=old_models != new_models,
    )


def _models(settings: Settings) -> set[str | None]:
    return {settings.model, settings.judge_model or settings.model}
