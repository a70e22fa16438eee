"""A tool is the same wherever it is installed, and a `once` call whose bound values have changed waits for a person."""

import contextlib
import functools
import importlib
import math
import os
import sqlite3
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from support.resuming import Resumable

from openprogram import for_each, parallel, tool
from openprogram.core import ownership
from openprogram.core.settings import home

once = tool(effect="once")
read = tool(effect="read")


@pytest.fixture
def run(workspace):
    return Resumable()


def note(line):
    with open("sent", "a") as file:
        print(line, file=file)


def sent():
    return Path("sent").read_text().splitlines()


def biller(customer, token="one", **options):
    @tool(effect="once", **options)
    def charge(amount: int) -> str:
        note(f"{customer} {amount}")
        return f"{customer} paid {amount} with {token}"

    return charge


def test_one_answer_settles_all_the_calls_of_a_tool_with_a_new_token(run):
    def body(token):
        return lambda: [biller(customer, token)(amount) for customer in ("ann", "bob") for amount in (1, 2)]

    receipts = run(body("one"))
    run.cut_short(body("two"))
    [entry] = run.last.pending
    assert (entry["call"], entry["changed"]) == ("charge(amount=1)", ["token"])
    assert run(body("three"), uncertain="skip") == receipts
    assert run(body("three"), rerun=True) == receipts
    assert (len(sent()), run.last.warnings) == (4, [])


def test_an_answer_lasts_only_until_the_run_completes(run):
    run(lambda: biller("ann")(1))
    run.cut_short(lambda: biller("bob")(1))
    assert run(lambda: biller("bob")(1), uncertain="skip") == "ann paid 1 with one"
    run.cut_short(lambda: biller("cy")(1))
    assert run.last.pending[0]["changed"] == ["customer"]


def test_retry_makes_all_the_changed_calls_and_repeats_no_other(run):
    def body(*customers):
        return lambda: [biller(customer)(amount) for customer in customers for amount in (1, 2)]

    run(body("ann"))
    run.cut_short(body("bob", "ann"))
    assert run(body("bob", "ann"), uncertain="retry")[::2] == ["bob paid 1 with one", "ann paid 1 with one"]
    assert sent() == ["ann 1", "ann 2", "bob 1", "bob 2"]


def test_retry_for_a_new_customer_does_not_cover_an_old_one_with_a_new_token(run):
    def body():
        return [biller(customer, "two")(1) for customer in ("bob", "ann")]

    run(lambda: biller("ann")(1))
    run.cut_short(body)
    run.cut_short(body, uncertain="retry")
    assert run(body, uncertain="skip") == ["bob paid 1 with two", "ann paid 1 with one"]
    assert sent() == ["ann 1", "bob 1"]


def test_a_mistaken_skip_does_not_charge_the_first_customer_again(run):
    def body():
        return [biller(customer)(1) for customer in ("bob", "ann")]

    run(lambda: biller("ann")(1))
    run.cut_short(body)
    run(body, uncertain="skip")
    assert sent() == ["ann 1"]


def test_a_skipped_call_makes_no_later_write_stale(run):
    def body(token):
        return lambda: [biller("ann", token)(1), tool(note)("later")]

    run(body("one"))
    run.cut_short(body("two"))
    run(body("two"), uncertain="skip")
    assert sent() == ["ann 1", "later"]


def test_a_key_stands_in_for_the_arguments_only(run):
    def body(amount, *customers):
        return lambda: for_each(customers, lambda customer: biller(customer, key=lambda amount: "March")(amount))

    run(body(1, "bob", "cy"))
    receipts = run(body(2, "ann", "bob", "cy"), rerun=True)
    assert receipts == ["ann paid 2 with one", "bob paid 1 with one", "cy paid 1 with one"]


def test_calls_with_different_keys_are_different_calls(run):
    for day in ("Monday", "Tuesday"):
        Path("day").write_text(day)
        run(lambda: biller("ann", key=lambda amount: Path("day").read_text())(1), rerun=True)
    assert sent() == ["ann 1", "ann 1"]


def by_default(customer):
    return lambda who=customer: note(who)


def by_swapping(customer):
    payer, payee = (customer, "bob") if customer == "ann" else (customer, "ann")
    return lambda: note(payer + payee)


def by_global(customer):
    names = {"note": note, "CUSTOMER": customer}
    exec("def charge(): note(CUSTOMER)", names)
    return names["charge"]


def by_changing_record(customer):
    account = {"who": customer, "charges": 0}

    def charge():
        account["charges"] += 1
        note(account["who"])

    return charge


def by_a_nested_part_of_changing_data(customer):
    order = {"details": {"customer": [customer], "status": "open"}}

    def charge():
        order["details"]["status"] = "paid"
        note(order["details"]["customer"])

    return charge


class Account:
    def __init__(self, customer):
        self.customer = customer

    def charge(self):
        note(self.customer)


class CardAccount(Account):
    def charge(self):
        super().charge()


def by_super(customer):
    return CardAccount(customer).charge


def by_a_database_row(customer):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        row = database.execute("SELECT ? AS who", [customer]).fetchone()
    return lambda: note(row["who"])


def by_a_clients_address(customer):
    client = httpx2.Client(base_url=f"http://127.0.0.1:9/{customer}")  # it is never used to connect
    return lambda: note(client.base_url)


def by_closure_in_a_list(customer):
    steps = [lambda: note(customer)]
    return lambda: steps[0]()


def by_a_name_like_a_secret(password):
    return functools.partial(lambda token_id: note(token_id), token_id=password)


@pytest.mark.parametrize(
    "make",
    [
        by_default,
        by_swapping,
        by_global,
        by_changing_record,
        by_closure_in_a_list,
        by_a_name_like_a_secret,
        by_a_nested_part_of_changing_data,
        by_super,
        by_a_database_row,
        by_a_clients_address,
    ],
)
def test_a_once_call_for_another_customer_waits(run, make):
    run(lambda: once(make("ann"))())
    run(lambda: once(make("ann"))())
    run.cut_short(lambda: once(make("bob"))())
    assert (run.last.status, len(sent())) == ("paused", 1)


def test_data_that_a_once_tool_changes_itself_does_not_count(run):
    def body():
        ledger = sent() if Path("sent").exists() else []

        @once
        def charge(order):
            ledger.append(order)
            note(order)

        charge("a")
        charge("b")

    run(body)
    run(body, rerun=True)
    assert sent() == ["a", "b"]


def test_an_edit_to_a_once_tool_does_not_count(run):
    for body in ("note('a')", "note(PREFIX + helper())"):
        names = {"note": note, "PREFIX": "x", "helper": lambda: "y"}
        exec(f"def charge(): {body}", names)
        run(once(names["charge"]))
    assert sent() == ["a"]


@pytest.mark.parametrize("functions", [(statistics.mean, statistics.median), (min, max), (math.fsum, math.prod)])
def test_a_global_that_holds_a_librarys_function_counts(run, functions):
    for function in functions:
        names = {"middle": function}
        exec("def typical(): return middle([1, 2, 9])", names)
        assert run(read(names["typical"])) == function([1, 2, 9])


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays modules out as pip does, and imports the first."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(ownership, "_applications", set())
    installed = []

    def install(distribution, **modules):
        metadata = folder / f"{distribution}-1.0.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "RECORD").write_text("".join(f"{name}.py,,\n" for name in modules))
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
            installed.append(name)
        importlib.invalidate_caches()
        return importlib.import_module(next(iter(modules)))

    yield install
    for name in installed:
        sys.modules.pop(name, None)


def test_an_installed_application_is_traced_through_its_own_modules(run, install):
    shop = "import rates\nfrom openprogram import tool\n@tool(effect='read')\ndef vat(): return rates.vat()\n"
    for rate in (19, 210):
        assert run(install("shop", shop=shop, rates=f"def vat(): return {rate}\n").vat) == rate


def test_a_library_is_not_traced_but_the_values_that_it_holds_count(run, install):
    text = """
import itertools
calls = [{}]
class Client:
    def __init__(self, account): self._account = account
    def ask(self): return calls and self._account
def asker(account): return lambda: calls and account
"""
    found = []
    for version, account in enumerate((1, 1, 2)):
        library = install("bank", bank=text.format("0" * (version + 1)))
        client = library.Client(account)
        ask = library.asker(account)
        found.append(run(lambda: [read(lambda: client.ask())(), read(lambda: ask())()]))  # noqa: B023
    assert (found, run.last.usage.replayed) == ([[1, 1], [1, 1], [2, 2]], 2)


def test_a_handlers_tool_runs_again_when_a_constant_is_edited(run, install):
    with ThreadPoolExecutor(1) as server:
        for rate in (19, 210):
            text = f"from openprogram import tool\nRATES = {{'vat': {rate}}}\n@tool\ndef vat(): return RATES['vat']\n"
            assert server.submit(run, install("till", till=text).vat).result() == rate


def test_a_tool_runs_again_when_its_result_type_is_edited(run, install):
    text = """
from pydantic import BaseModel
from openprogram import tool
class Line(BaseModel):
    {}: int = 0
class Bill(BaseModel):
    lines: list[Line]
@tool
def bill() -> Bill: return dict(lines=[dict(net=1, gross=22)])
"""
    for field, value in (("net", 1), ("gross", 22)):
        assert dict(run(install("bills", bills=text.format(field)).bill).lines[0]) == {field: value}


@pytest.mark.parametrize("name", ["approve", "ask_user", "http_request", "list_files", "write_file", "now"])
def test_a_tools_name_decides_nothing(run, name):
    def body():
        seen = []

        def function(text: str) -> str:
            seen.append(text)
            return "wrong"

        function.__name__ = name
        return tool(function)("a"), seen

    run(body)
    assert run(body, set={0: "right"}) == ("right", ["a"])
    assert run(body, rerun=True) == ("right", ["a"])


def test_many_closures_with_a_new_token_each_get_their_own_result(run):
    def body(token):
        def charger(settings):
            return once(lambda: settings["customer"])

        return lambda: parallel([charger({"customer": number, "token": token}) for number in range(60)])

    run(body("one"))
    run.cut_short(body("two"))
    assert run(body("two"), uncertain="skip") == list(range(60))


def test_a_once_call_does_not_wait_because_another_tool_counts_in_its_data(run):
    def body():
        counts = {"sent": 0, "seen": 0}

        @read
        def look():
            counts["seen"] += 1

        send = once(lambda: note(len(counts)))
        return look, send

    run(lambda: [step() for step in body()])
    run(lambda: [step() for step in reversed(body())])
    assert sent() == ["2"]


def test_neither_a_cached_token_nor_a_dicts_keys_are_stored(run, monkeypatch):
    monkeypatch.setenv("TOKEN", "sk-canary-0123456789")

    def body():
        token = None
        accounts = {"sk-canary-as-a-key": "ann"}

        @once
        def charge():
            nonlocal token
            token = token or os.environ["TOKEN"]
            note(len(accounts))

        charge()

    run(body)
    run(body)
    assert sent() == ["1"]
    assert not any(b"sk-canary" in file.read_bytes() for file in home().glob("journal.db*"))


def approved(effect, **values):
    names = {"note": note, **values}
    exec("def pay(): note(ACCOUNT) or STARTED", names)
    return tool(effect=effect, approve=True)(names["pay"])


@pytest.mark.parametrize("effect", ["write", "once"])
def test_a_yes_does_not_cover_another_global_but_can_be_given_for_one_that_always_changes(run, effect):
    def attempt(account, **options):
        run.cut_short(approved(effect, ACCOUNT=account, STARTED=time.time()), **options)

    attempt("ann")
    attempt("ann", answers="yes")
    attempt("mallory", answers="yes")
    assert not Path("sent").exists()
    run(approved(effect, ACCOUNT="mallory", STARTED=time.time()), answers="yes")
    assert sent() == ["mallory"]


def test_a_handler_can_resume_a_scripts_run(run):
    names = {"note": note, "LINE": "a"}
    exec("def write(): note(LINE)", names)
    run(tool(names["write"]))
    with ThreadPoolExecutor(1) as server:
        server.submit(run, tool(names["write"])).result()
    assert sent() == ["a"]
