"""A tool is known by what it closes over, and what it changes in memory comes back in a replay."""

import argparse
import dataclasses
import functools
import importlib
import sys
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from openprogram import Runtime, agent, parallel, scripted, tool
from openprogram.agentic_programming.recording.identity import memory
from openprogram.testing import tool_call

pytestmark = pytest.mark.usefixtures("workspace")
read, once = tool(effect="read"), tool(effect="once")


def attempt(body):
    with Runtime(run_id="r") as run:
        result = body()
    return result, [*run.warnings, *(entry["message"] for entry in run.missing)]


def ran():
    """Count live calls on disk, where no replay restores the count."""
    with open("ran", "a") as file:
        file.write("x")


def live_calls():
    return len(Path("ran").read_text())


class Account:
    def __init__(self, who):
        self.who, self.lock, self.unused = who, threading.Lock(), id(self)

    @property
    def name(self):
        return self.who

    def balance(self) -> str:
        with self.lock:
            return ran() or self.name

    def __call__(self):
        return self.balance()


@dataclasses.dataclass(slots=True)
class Customer:
    who: str


def balance_of(who: str, currency: str = "") -> str:
    """Get a balance."""
    return ran() or who + currency


def through(value, get):
    def balance():
        return ran() or get(value)

    return balance


FACTORIES = {
    "value": lambda who: through(who, str),
    "nested data": lambda who: through({"a": [(who,)]}, lambda data: data["a"][0][0]),
    "dataclass": lambda who: through(Customer(who), lambda customer: customer.who),
    "namespace": lambda who: through(argparse.Namespace(who=who), lambda options: options.who),
    "path": lambda who: through(Path(who), str),
    "helper": lambda who: through(None, lambda _: who),
    "built-in method": lambda who: through("k", {"k": who}.get),
    "partial": lambda who: functools.partial(balance_of, who),
    "partial by name": lambda who: functools.partial(balance_of, who=who),
    "bound method": lambda who: Account(who).balance,
    "callable object": Account,
}


@pytest.mark.parametrize("form", FACTORIES)
@pytest.mark.parametrize("effect", ["read", "once"])
def test_each_customer_keeps_their_own_answer(form, effect):
    def balances(names):
        return lambda: "".join(tool(effect=effect)(FACTORIES[form](who))() for who in names)

    attempt(balances("ab"))
    assert attempt(balances("bac")) == ("bac", [])
    assert live_calls() == 3


def test_value_that_the_program_changes_between_calls_counts():
    def balances(names):
        state, suffix = {}, ""
        get = read(lambda: ran() or state["who"] + suffix)
        found = []
        for state["who"], suffix in zip(names, names.upper(), strict=True):  # noqa: B007
            found.append(get())
        return found

    attempt(lambda: balances("ab"))
    assert (attempt(lambda: balances("cba"))[0], live_calls()) == (["cC", "bB", "aA"], 3)


HELPER = """
import functools
RATES, PAIR = {"vat": #}, (#, 0)
@functools.cache
def cached(): return #
def plain(): return #
TABLE = {"f": lambda: #}
class Config:
    LIMIT = #
    def get(self): return #
config = Config()
def unused(): return UNUSED
"""
USES = ["RATES['vat']", "PAIR[0]", "cached()", "config.get()", "Config.LIMIT", "Config().get()", "TABLE['f']()"]


def test_tool_runs_again_only_when_what_it_uses_of_another_module_changes(workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    bodies = [f"return {use}" for use in (*USES, "rates.RATES['vat']")]
    bodies += ["from rates import plain; return plain()", "import rates as r; return r.plain()"]
    code = "import rates\nfrom rates import *\n" + "".join(f"def f{n}(): {body}\n" for n, body in enumerate(bodies))

    def results(number, unused):
        (workspace / "rates.py").write_text(HELPER.replace("#", number).replace("UNUSED", unused))
        importlib.invalidate_caches()
        cell = {}
        exec(code, cell)
        with Runtime(run_id="r") as run:
            found = {read(cell[f"f{n}"])() for n in range(len(bodies))}
        del sys.modules["rates"]
        return found, run.usage.replayed

    assert [results("1", "0"), results("1", "10"), results("200", "10")] == [({1}, 0), ({1}, 10), ({200}, 10)]


def collect():
    """Each call changes memory in every way that is followed."""
    found, seen, queue, last = [], set(), [1, 2, 3, 4], deque(maxlen=2)
    groups, tally, box, total = defaultdict(list), Counter(), SimpleNamespace(rows=[{"n": 0}], name=""), 0

    @read
    def inner(word):
        found.append({"word": word})

    @read
    def note(word):
        nonlocal total
        ran()
        inner(word)
        seen.add(word), last.append(word), queue.pop(0), groups[len(word)].append(word)
        tally[word[0]] += 1
        box.rows[0]["n"] += 1
        box.name, total = word, total + 1
        if word == "bad":
            raise ValueError(word)

    for word in ("a", "bad", "b"):
        with suppress(ValueError):
            note(word)
    return found, seen, queue, last, groups, tally, box, total


def test_changes_in_memory_are_made_again_and_the_tool_is_not():
    first = attempt(collect)
    assert first[0][-1] == 3 and attempt(collect) == first
    assert (first[1], live_calls()) == ([], 3)


def test_memory_that_already_has_the_change_does_not_get_it_twice():
    def note_all(found):
        note = tool(lambda word: ran() or found.append(word))
        return lambda: [note("a"), note("b")]

    for found in ([], []):
        attempt(note_all(found)), attempt(note_all(found))
        assert found == ["a", "b"]
    assert live_calls() == 2


def test_large_data_is_followed_too(monkeypatch):
    monkeypatch.setattr(memory, "LARGE", 10)

    def body():
        rows, log = [{"n": n} for n in range(40)], list(range(40))

        @read
        def mark(n):
            rows[n]["done"] = True
            log.append(n)

        for n in range(40):
            mark(n)
        return rows, log

    assert attempt(body) == attempt(body)


def unstorable():
    locks = []
    read(lambda: locks.append(threading.Lock()))()


def side_by_side():
    found, gate = [], threading.Barrier(2)
    note = read(lambda word: (gate.wait(60), found.append(word), gate.wait(60))[1])
    parallel([lambda: note("a"), lambda: note("b")])


@pytest.mark.parametrize("body", [unstorable, side_by_side])
def test_change_that_cannot_be_made_again_for_certain_is_missing(body):
    assert attempt(body)[1] == []
    assert "in memory when it ran" in attempt(body)[1][0]


def test_counter_that_is_replayed_out_of_order_is_missing():
    def number(words):
        count = [0]

        @read
        def next_number(word):
            count[0] += 1
            return count[0]

        return lambda: [next_number(word) for word in words]

    attempt(number("a"))
    assert "`count` may be wrong" in attempt(number("ba"))[1][0]


@pytest.mark.parametrize(
    ("before", "call", "after", "new_call"),
    [
        ("order, unit", "7, 'EUR'", "order, unit='EUR'", "7, 'EUR'"),
        ("order, unit", "7, 'EUR'", "order, unit='EUR'", "7"),
        ("order, unit='EUR'", "7", "order, unit='EUR'", "7, unit='EUR'"),
        ("order, unit='EUR'", "7, 'EUR'", "order, unit='USD'", "7, 'EUR'"),
        ("order", "7", "order, a=1, b=2, c=3", "7"),
        ("order, note=''", "7, note='x'", "order, cc=None, note=''", "7, note='x'"),
        ("order, unit", "order=7, unit='EUR'", "number, currency", "currency='EUR', number=7"),
    ],
)
def test_once_survives_a_new_default_or_name(before, call, after, new_call):
    for parameters, arguments in ((before, call), (after, new_call)):
        names = {"ran": ran}
        exec(f"def charge({parameters}): ran()", names)
        attempt(functools.partial(eval, f"charge({arguments})", {"charge": once(names["charge"])}))
    assert live_calls() == 1


def test_once_tells_its_optional_arguments_apart():
    notify = once(lambda mail=False, text=False: (mail, text))
    attempt(lambda: [notify(mail=True), notify(text=True)])
    assert attempt(lambda: [notify(text=True), notify(mail=True)])[0] == [(False, True), (True, False)]


def test_agent_takes_a_partial():
    with scripted([tool_call("balance_of", currency="€"), "done"]) as model:
        agent("Look it up", tools=[functools.partial(balance_of, "a")])
    [spec] = model.requests[0].tools
    assert (spec.description, spec.parameters["properties"]) == (
        "Get a balance.",
        {"currency": {"default": "", "type": "string"}},
    )
    assert model.prompts[1] == "a€"
