"""`revert`: make an earlier version current again. Nothing runs, so no model is asked."""

import time
from dataclasses import replace

from openprogram import changes
from openprogram.errors import Refused
from openprogram.host.edits.versions import Versions
from openprogram.host.replay.records import Records
from openprogram.host.runs.undoing import changes_folder
from openprogram.journal import Attempt, Claim, Correction, Journal, Run, StoredCall, Version, history
from openprogram.journal.rows import DISCARDED


def revert(journal: Journal, run_id: str, number: int) -> Run:
    """The revert is a new version. Its attempt is a copy of the old one's, so a later resume goes on from there."""
    with journal.claim(run_id) as claim:
        run = claim.run
        versions = Versions(journal, run)
        old = versions.get(number)
        if old.number == run.version and not run.replay.reverting:
            raise Refused(f"Version {number} is the current one. See the others: openprogram history {run_id}")
        if not old.attempt and old.code is None:
            raise Refused(f"Version {number} never had a program, so there is nothing to go back to")
        run.replay.reverting = 0
        versions.keep_current()
        before = versions.current
        _revert_files(journal, claim, versions, old.number)

        version = versions.open("revert", f"back to version {number}", run.usage)
        attempts = journal.attempts(run_id)
        attempt = Attempt(len(attempts) + 1, old.code, version=version.number, started=time.time(), ended=time.time())
        attempt.after = history.clock(journal, run)
        calls = []
        if old.attempt:
            original = attempts[old.attempt - 1]
            attempt.fingerprint = original.fingerprint
            attempt.error = original.error
            calls = _copy_of_calls(journal, run_id, old.attempt, attempt)
        _copy_version(old, version, attempt.number if old.attempt else 0)
        versions.note_changes(version, before, versions.items_of(version))
        piped = versions.swap_piped_input(old.target.piped)
        versions.show(version, run)
        run.target = old.target
        run.proposal = None
        run.replay.rewound = attempt.number + 1
        if old.model:
            run.settings = replace(run.settings, model=old.model)

        corrections = _as_they_were(journal.corrections(run_id), old)
        taken = {call.source for call in calls if call.source}
        records = Records(history.current_calls(journal, run, everything=True), run.replay.since)
        used = {member.id for number in taken if number in records for member in records[number].family()} | taken
        keys = {call.key for call in journal.calls_with_ids(run_id, sorted(used))}
        unused = [record for record in records.values() if record.id not in used and record.state == "done"]
        claim.save(
            attempt=attempt,
            calls=calls,
            corrections=corrections,
            replaced=[record.id for record in unused if record.effect is None and record.key in keys],
            undone=[record.id for record in unused if record.effect == "write" and record.row.attempt > old.attempt],
            bundle=versions.chunks.get_bytes(old.bundle),
            piped=piped,
            also=[
                *history.restoring(claim, used),
                history.keeping_always(
                    claim, [each.record for each in corrections if each.record and not each.discarded]
                ),
                *versions.statements(),
            ],
        )
        return run


def _revert_files(journal: Journal, claim: Claim, versions: Versions, number: int) -> None:
    """While the files are of two versions, the stored run says so, and nothing but a revert can go on with it."""
    run = claim.run

    def on_start() -> None:
        run.replay.reverting = number
        run.warnings.append(f"A revert to version {number} was cut short, so the files may be of either version")
        claim.save(also=versions.statements())

    changes.revert(changes_folder(journal, run), run.settings.workspace, number, run.version + 1, on_start)
    run.replay.reverting = 0


def _copy_version(old: Version, version: Version, attempt: int) -> None:
    own = ("number", "kind", "asked", "created", "usage_before", "usage")
    vars(version).update({name: value for name, value in vars(old).items() if name not in own}, attempt=attempt)


def _as_they_were(corrections: list[Correction], version: Version) -> list[Correction]:
    in_force = set(version.corrections)
    return [
        replace(correction, discarded=0 if correction.id in in_force else DISCARDED)
        for correction in corrections
        if (correction.id in in_force) == bool(correction.discarded)
    ]


def _copy_of_calls(journal: Journal, run_id: str, number: int, attempt: Attempt) -> list[StoredCall]:
    """An attempt's calls, as if the new attempt had replayed them all. Those inside a tool or a plan are left out."""
    copies = []
    left_out: set[int | None] = set()
    offset = 0
    for call in journal.calls(run_id, number):
        if call.kind == "plan" or call.parent in left_out:
            left_out.add(call.id)
            continue
        if call.key:
            left_out.add(call.id)
        offset = offset or (attempt.after or 0) + 1 - call.id
        source = call.id if call.key else call.source
        copy = replace(call, id=call.id + offset, attempt=attempt.number, key=None, source=source)
        copy.parent = call.parent + offset if call.parent else None
        copy.ended = call.ended + offset if call.ended and not source else None
        copy.ended_at = call.ended_at or call.started_at
        copy.repeats = source or call.repeats or call.id
        if call.source and call.is_corrected:  # it holds the person's value, which its record does not
            copy.repeats = None
            copy.outcome = journal.call(run_id, call.id).outcome
        copies.append(copy)
    return copies
