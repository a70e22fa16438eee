"""What waits for a person: questions, and calls that may or may not have happened. Each keeps its id until settled."""

from collections.abc import Mapping, Sequence
from typing import Any

from openprogram.errors import Refused
from openprogram.host.replay.records import Records
from openprogram.journal import Journal, Run, history
from openprogram.journal.store import parse
from openprogram.journal.views import call_info, call_text, in_tree_order


def pending(journal: Journal, run: Run, attempt: int) -> list[dict[str, Any]]:
    """An attempt's questions and held calls in the program's order, then the run's uncertain calls."""
    entries: list[dict[str, Any]] = []
    waits, is_unsure = False, False
    for call in history.current_calls(journal, run):
        waits |= call.state in ("asked", "held") and call.attempt == attempt
        is_unsure |= call.effect in ("write", "once") and call.state in ("open", "uncertain")
    for _, call in in_tree_order(journal.calls(run.id, attempt)) if waits else ():
        if call.state == "asked":
            question = call_info(journal.call(run.id, call.id)).prompt
            entries.append({"id": call.source or call.id, "kind": "question", **question})
        elif call.state == "held":
            like = parse(call.extra or "")["like"]
            new, old = (call_text(journal.call(run.id, number)) for number in (call.id, like))
            entries.append(
                {"id": call.source or call.id, "kind": "uncertain", "call": new, "earlier": old, "like": like}
            )
    for record in Records(history.current_calls(journal, run), run.replay.since).values() if is_unsure else ():
        if record.uncertain:
            entries.append({"id": record.id, "kind": "uncertain", "call": call_text(journal.call(run.id, record.id))})
    return entries


def answers_by_id(journal: Journal, run: Run, answers: Sequence[str] | Mapping[Any, str]) -> dict[int, str]:
    """Each answer in the spelling of its option. One that was delivered before is left out, and reaches no other."""
    questions = {entry["id"]: entry for entry in run.pending if entry["kind"] == "question"}
    if not isinstance(answers, Mapping):
        if len(answers) > len(questions):
            raise Refused(f"Run {run.id} has {len(questions)} pending question(s), but got {len(answers)} answer(s)")
        answers = dict(zip(questions, answers, strict=False))
    found = {}
    for name, answer in answers.items():
        number = int(name) if str(name).isdecimal() and len(str(name)) < 18 else 0
        call = next(journal.calls(run.id, ids=[number], bodies=True), None)
        if not call or call.name not in ("ask_user", "approve") or call.source or call.state not in ("asked", "done"):
            waiting = ", ".join(map(str, questions)) or "none"
            raise Refused(f"Run {run.id} has no question with the id {name!r}. The pending ones: {waiting}")
        if not isinstance(answer, str):
            raise Refused(f"The answer to question {name} must be text, not {answer!r}")
        info = call_info(call)
        answer = chosen_option(answer, info.prompt["options"])
        if call.state == "asked":
            found[number] = answer
        elif answer != info.result:
            raise Refused(f"Question {name} already has the answer {info.result!r}. To change that, use resume --set")
    return found


def chosen_option(answer: str, options: list[str] | None) -> str:
    """The answer, in the spelling of the option that it names."""
    if not options or answer in options:
        return answer
    for option in options:
        if option.casefold() == answer.strip().casefold():
            return option
    raise Refused(f"{answer!r} is not one of the options: {', '.join(options)}")


def settlements(uncertain: set[int], given: Sequence[str]) -> dict[int, str]:
    """`retry` or `skip` for each of the uncertain calls that `given` settles."""
    names = {str(number) for number in uncertain}
    choices: dict[int, str] = {}
    for text in sorted(given, key=lambda text: "=" in text):  # a choice for one call outranks the one for all
        name, _, choice = text.rpartition("=")
        if choice not in ("retry", "skip"):
            raise Refused(f"--uncertain takes retry, skip, ID=retry or ID=skip, not {text!r}")
        if name and name not in names:
            raise Refused(f"Call {name} is not uncertain. The uncertain ones: {', '.join(sorted(names)) or 'none'}")
        choices |= {int(record): choice for record in ([name] if name else names)}
    return choices
