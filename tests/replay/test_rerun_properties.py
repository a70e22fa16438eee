"""As files change, a rerun gives what a fresh run would, and asks the model only what no earlier attempt asked."""

import contextlib
import itertools
import os
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st
from support.exploring import seeded

import openprogram
from openprogram import Runtime, for_each, llm, tool
from openprogram.errors import BudgetSpent
from openprogram.journal import history, open_journal, views
from openprogram.testing import ScriptedModel
from openprogram.tools import list_files, read_file, write_file

programs = st.lists(
    st.sampled_from(["each", "each", "join", "write", "append", "peek", "mail"]), min_size=2, max_size=5
)
actions = st.tuples(
    st.sampled_from([None, "edit", "edit", "revert", "revert", "add", "remove", "rename"]),
    st.sampled_from(["rerun", "rerun", "resume", "resume", "redo", "set", "cut short"]),
    st.integers(0, 5),
)
numbers = itertools.count()


def answer(prompt):
    return f"r{zlib.crc32(prompt.encode())}"


def execute(program, world):
    """The same program runs on the product and on plain dicts. Each prompt in it is unique."""
    values = [""]
    for number, step in enumerate(program):
        if step == "each":
            values += world.each(world.list("in/*"), lambda name, n=number: world.llm(f"{n} {world.read(name)}"))
        elif step == "join":
            values.append(world.llm(f"{number} {values}"))
        elif step == "write":
            world.write("out", " ".join(values))
        elif step == "append":
            world.write("log", f"{world.read('log')}{number}")
        elif step == "peek":
            values.append(world.peek())
        else:
            world.each(world.list("in/*"), lambda name, n=number, v=values[-1]: world.mail(f"{n} {name}", v))
    return values


def fresh_run(program, files, corrections):
    """The result, the files, the prompts and the mails of a run that has no journal."""
    files, prompts, mails = dict(files), [], []
    item = None

    def each(items, function):
        nonlocal item
        results = []
        for item in items:
            results.append(function(item))
        item = None
        return results

    world = SimpleNamespace(
        each=each,
        list=lambda _: sorted(name for name in files if name.startswith("in/")),
        read=files.__getitem__,
        write=files.__setitem__,
        peek=lambda: str(sorted(text for name, text in files.items() if name.startswith("in/"))),
        llm=lambda prompt: corrections.get((item, prompt)) or (prompts.append(prompt), answer(prompt))[1],
        mail=lambda key, text: mails.append(key),
    )
    return execute(program, world), files, prompts, mails


@tool(effect="read")
def peek():
    return str(sorted(path.read_text() for path in Path("in").iterdir()))


@tool(effect="once", key=lambda key, text: key)
def mail(key, text):
    with open("../mails", "a") as file:
        print(key, file=file)


PRODUCT = SimpleNamespace(
    each=for_each, list=list_files, read=read_file, write=write_file, peek=peek, llm=llm, mail=mail
)


def on_disk():
    return {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}


def change_files(how, number, earlier):
    names = sorted(Path("in").iterdir())
    chosen, new = names[number % len(names)], f"text {next(numbers)}"
    if how == "revert" and earlier:
        chosen, new = earlier.pop()
    if how in ("edit", "revert") and chosen.exists():
        earlier.append((chosen, chosen.read_text()))
        chosen.write_text(new)
    elif how == "add":
        Path(f"in/{number}-{next(numbers)}").write_text(new)
    elif how == "rename":
        chosen.rename(f"in/{number}-{next(numbers)}")
    elif how == "remove" and len(names) > 1:
        chosen.unlink()


def live_through(program, history, run_id):
    model, asked, corrections, earlier = ScriptedModel(answer), set(), {}, []
    start, is_complete = on_disk(), False
    for change, action, number in [(None, "resume", 0), *history]:
        change_files(change, number, earlier)
        options = {"rerun": action in ("rerun", "cut short"), "max_calls": number if action == "cut short" else 999}
        if action in ("redo", "set") and is_complete:
            with open_journal() as journal:
                calls = [entry for entry in views.checkpoints(journal, run_id) if entry["fn"] == "llm"]
            for entry in calls[number % (len(calls) or 1) :][:1]:
                corrections.pop((entry.get("item"), entry["prompt"]), None)
                if action == "set":
                    corrections[entry.get("item"), entry["prompt"]] = f"mine {number}"
                else:
                    asked.discard(entry["prompt"])
                options[action] = {entry["call_index"]: f"mine {number}"}
        today = on_disk()
        # The correction of an item whose file has changed would stop the run, so the person takes it back.
        outdated = {item for item, prompt in corrections if item in today and not prompt.endswith(f" {today[item]}")}
        if outdated and "set" in options:
            return
        if outdated:
            corrections = {place: value for place, value in corrections.items() if place[0] not in outdated}
            options["uncorrect"] = [each["id"] for each in openprogram.corrections(run_id) if each["item"] in outdated]
        start = today if options["rerun"] else start
        files = {"log": start["log"], **{name: text for name, text in today.items() if name != "log"}}
        expected, written, prompts, mails = fresh_run(program, files, corrections)
        before, is_complete = len(model.prompts), False
        with contextlib.suppress(BudgetSpent), Runtime(model=model, run_id=run_id, allow=["write"], **options):
            result = execute(program, PRODUCT)
            is_complete = True
        live, sent = model.prompts[before:], Path("../mails").read_text().splitlines()
        assert not asked & set(live) and len(live) == len(set(live)), "violation: a request was paid for again"
        assert len(sent) == len(set(sent)), "violation: a mail was sent twice"
        if is_complete and (options["rerun"] or "peek" not in program):  # a resume cannot see what `peek` reads
            assert (result, on_disk()) == (expected, written), "violation: it differs from a fresh run"
            assert set(live) == set(prompts) - asked, "violation: other requests were live"
            assert set(mails) <= set(sent), "violation: a mail was not sent"
        asked.update(live)


def explore(folder, examples, phases):
    @seeded(examples, phases)
    @given(programs, st.lists(actions, min_size=3, max_size=6))
    def example(program, history):
        root = folder / str(next(numbers))
        (root / "workspace/in").mkdir(parents=True)
        with contextlib.chdir(root / "workspace"):
            for name, text in {"in/2": "two", "in/3": "three", "in/4": "four", "log": "", "../mails": ""}.items():
                Path(name).write_text(text)
            live_through(program, history, root.name)

    example()


def test_rerun_equals_a_fresh_run_and_pays_only_for_new_requests(tmp_path):
    explore(tmp_path, int(os.environ.get("REPLAY_EXAMPLES", "40")), [Phase.generate])


BREAKS = {
    "changed files replay": ("host.attempt.inputs.Inputs.differences", lambda *_, **__: []),
    "own writes count as changes": ("host.attempt.inputs.Inputs.left_by_run", lambda *_: False),
    "changed inputs free nothing": ("host.attempt.matching.Matcher._diverge", lambda _: None),
    "overwritten writes replay": ("host.replay.rules.Replay._overwritten", lambda *_: False),
    "a rerun keeps every tool": ("journal.history._REUSABLE", "state = 'done'"),
    "a rerun keeps no reply": ("journal.history._REUSABLE", "kind = 'none'"),
    "a rerun forgets once calls": ("journal.history._NEVER_DROPPED", history._NEVER_DROPPED.replace("'once'", "''")),
    "a rerun forgets corrections": ("journal.history._NEVER_DROPPED", "(effect = 'once')"),
    "redo discards nothing": ("host.edits.rewind.Edits._redo", lambda *_: None),
    "redo discards all that follows": ("host.edits.rewind.Edits.inside", lambda edits, call: edits.latest),
}


@pytest.mark.parametrize("rule", BREAKS)
def test_the_oracle_notices_a_broken_rule(tmp_path, monkeypatch, rule):
    monkeypatch.setattr(f"openprogram.{BREAKS[rule][0]}", BREAKS[rule][1])
    with pytest.raises(AssertionError, match="violation"):
        explore(tmp_path, 400, [Phase.generate])
