"""Changes to a run's records between attempts: discarding some, answering questions, settling uncertain calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from openprogram.core.protocol import Outcome
from openprogram.core.wire import dumps
from openprogram.errors import Refused
from openprogram.host.replay import Record, read_records
from openprogram.journal import Claim, Journal, StoredCall
from openprogram.journal.store import parse
from openprogram.journal.views import by_checkpoint, call_info, in_tree_order, latest_executed, prompt_text


@dataclass(frozen=True)
class Rewind:
    """What a resume was asked to change. Each of `uncertain` is `retry` or `skip`, for all or after `ID=`."""

    from_call: int | None = None
    retry_failed: bool = False
    answers: Sequence[str] = ()
    uncertain: Sequence[str] = ()

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        given = {field.name: options.pop(field.name, None) for field in fields(cls)}
        for name in ("answers", "uncertain"):
            given[name] = [given[name]] if isinstance(given[name], str) else given[name]
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __bool__(self) -> bool:
        return self.from_call is not None or bool(self.retry_failed or self.answers or self.uncertain)


def pending(journal: Journal, run_id: str, attempt: int) -> list[dict[str, Any]]:
    """What a person must settle: an attempt's unanswered questions in the program's order, then uncertain calls."""
    entries: list[dict[str, Any]] = []
    asked, unsure = False, False
    for call in journal.calls(run_id):
        asked |= call.state == "asked" and call.attempt == attempt
        unsure |= call.effect in ("write", "once") and call.state in ("open", "uncertain")
    for _, call in in_tree_order(journal.calls(run_id, attempt)) if asked else ():
        if call.state == "asked":
            entries.append({"id": call.id, "kind": "question", **call_info(journal.call(run_id, call.id)).prompt})
    for record in read_records(journal.calls(run_id))[0].values() if unsure else ():
        if record.uncertain:
            info = call_info(journal.call(run_id, record.id))
            entries.append({"id": record.id, "kind": "uncertain", "call": f"{info.name}({prompt_text(info.prompt)})"})
    return entries


def discardable(journal: Journal, run_id: str, blamed: Iterable[int]) -> list[int]:
    """Those of the blamed records that may be asked again: failures, and replies that could not be used."""
    found = []
    for record in blamed:
        try:
            call = journal.call(run_id, record)
        except Refused:  # the list comes from the worker
            continue
        if call.state == "failed" or call.kind == "model":
            found.append(record)
    return found


def rewind(journal: Journal, claim: Claim, wanted: Rewind) -> None:
    """Store the changes, with the run, in one transaction; or raise Refused and store nothing."""
    run_id = claim.run.id
    changed: list[StoredCall] = []
    discard: set[int] = set()
    if wanted:
        records, clock = read_records(journal.calls(run_id))
        if wanted.from_call is not None:
            discard |= _after(journal, run_id, records, wanted.from_call)
        if wanted.retry_failed:
            discard |= _failures(journal, run_id)
        changed += _answered(journal, claim, wanted.answers)
        for record, choice in _settlements(records, wanted.uncertain).items():
            if choice == "retry":
                discard.add(record)
            else:
                call = journal.call(run_id, record)
                call.state, call.outcome = "done", dumps(Outcome(skipped=True))
                call.ended = call.ended or clock + 1
                changed.append(call)
    claim.save(calls=changed, discard=discard - {call.id for call in changed})


def _after(journal: Journal, run_id: str, records: dict[int, Record], index: int) -> set[int]:
    groups = by_checkpoint(journal.calls(run_id, latest_executed(journal.attempts(run_id))))
    if not 0 <= index <= len(groups):
        raise Refused(f"--from must be between 0 and {len(groups)}. See: openprogram show {run_id} --checkpoints")
    before = (records.get(call.source or call.id) for group in groups[:index] for call in group)
    kept = {member.id for record in before if record for member in record.family()}
    return {
        record.id
        for record in records.values()
        if record.id not in kept and not record.uncertain and not (record.effect == "once" and record.state == "done")
    }


def _failures(journal: Journal, run_id: str) -> set[int]:
    blamed: set[int] = set()
    for call in journal.calls(run_id):
        if call.state == "failed" and call.source is None:
            outcome = parse(journal.call(run_id, call.id).outcome or "")
            blamed.update(outcome["failure"].get("blame", ()), [call.id] if call.key else [])
    return set(discardable(journal, run_id, blamed))


def _answered(journal: Journal, claim: Claim, answers: Sequence[str]) -> list[StoredCall]:
    questions = [entry for entry in claim.run.pending if entry["kind"] == "question"]
    if len(answers) > len(questions):
        raise Refused(f"Run {claim.run.id} has {len(questions)} pending question(s), but got {len(answers)} answer(s)")
    calls = []
    for question, answer in zip(questions, answers, strict=False):
        call = journal.call(claim.run.id, question["id"])
        call.state, call.outcome = "done", dumps(Outcome(chosen_option(answer, question["options"])))
        calls.append(call)
    return calls


def chosen_option(answer: str, options: list[str] | None) -> str:
    """The answer, in the spelling of the option that it names."""
    if not options or answer in options:
        return answer
    for option in options:
        if option.casefold() == answer.strip().casefold():
            return option
    raise Refused(f"{answer!r} is not one of the options: {', '.join(options)}")


def _settlements(records: dict[int, Record], given: Sequence[str]) -> dict[int, str]:
    uncertain = {str(record.id) for record in records.values() if record.uncertain}
    choices: dict[int, str] = {}
    for text in sorted(given, key=lambda text: "=" in text):  # a choice for one call outranks the one for all
        name, _, choice = text.rpartition("=")
        if choice not in ("retry", "skip"):
            raise Refused(f"--uncertain takes retry, skip, ID=retry or ID=skip, not {text!r}")
        if name and name not in uncertain:
            raise Refused(f"Call {name} is not uncertain. The uncertain ones: {', '.join(sorted(uncertain)) or 'none'}")
        choices |= {int(record): choice for record in ([name] if name else uncertain)}
    return choices
