"""What waits for a person: questions, and calls that may or may not have happened. Each keeps its id until settled."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from openprogram.core.text import item_label, listed
from openprogram.errors import Refused
from openprogram.host.replay.records import Records
from openprogram.journal import Journal, Run, history
from openprogram.journal.views import call_info, call_text, in_tree_order, name_of_item


def pending(journal: Journal, run: Run, attempt: int, held: Mapping[int, dict[str, Any]]) -> list[dict[str, Any]]:
    """An attempt's questions and `held` calls in the program's order, then the run's uncertain calls."""
    has_questions = False
    has_unfinished_writes = False
    for call in history.current_calls(journal, run):
        has_questions |= call.state == "asked" and call.attempt == attempt
        has_unfinished_writes |= call.effect in ("write", "once") and call.state in ("open", "uncertain")
    entries: list[dict[str, Any]] = []
    if has_questions or held:
        items: dict[int | None, int] = {}  # for each call within a for_each, the outermost item
        for _, call in in_tree_order(journal.calls(run.id, attempt)):
            if call.parent in items or call.kind == "item":
                items[call.id] = items.get(call.parent, call.id)
            if call.state == "asked":
                question = call_info(journal.call(run.id, call.id)).prompt
                entries.append({"id": call.source or call.id, "kind": "question", **question})
                if call.id in items:
                    entries[-1]["item"] = item_label(name_of_item(journal.call(run.id, items[call.id])))
            elif call.id in held:
                entries.append(held[call.id])
    if has_unfinished_writes:
        for record in Records(history.current_calls(journal, run), run.replay.since).values():
            if record.uncertain:
                text = call_text(journal.call(run.id, record.id))
                entries.append({"id": record.id, "kind": "uncertain", "call": text})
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
        if not call or call.trait != "question" or call.source or call.state not in ("asked", "done"):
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
        settled = [name] if name else names
        choices |= {int(record): choice for record in settled}
    return choices


def settled_files(run: Run, keep: Sequence[str], overwrite: Sequence[str]) -> dict[str, str]:
    """The answer for each path. One for a folder settles all that is in it, and "" is the whole workspace."""
    conflicts = {entry["path"]: entry for entry in run.pending if entry["kind"] == "conflict"}
    workspace = run.settings.workspace
    answers: dict[str, str] = {}
    given = [(path, "keep") for path in keep] + [(path, "overwrite") for path in overwrite]
    for path, answer in sorted(given, key=lambda pair: len(os.fspath(pair[0]))):  # a file's outranks its folder's
        name = f"{os.path.realpath(os.path.join(workspace, path))}/".removeprefix(f"{workspace}/").removesuffix("/")
        covered = [other for other in conflicts if not name or f"{other}/".startswith(f"{name}/")]
        if not covered:
            waiting = listed(conflicts) or "none"
            raise Refused(f"Run {run.id} has no conflict at {os.fspath(path)}. The pending ones: {waiting}")
        if sum(os.path.normpath(other) == os.path.normpath(path) for other, _ in set(given)) > 1:
            raise Refused(f"{os.fspath(path)} cannot be both kept and overwritten")
        answers[name] = answer
        for other in covered:
            answers[other] = "overwrite cells" if answer == "overwrite" and "cells" in conflicts[other] else answer
    return answers
