"""The runs that a release stores in its `cases` home. Each has its own workspace, and notes its effects in `log.txt`.

A stored home keeps its own copy of each program, so a change here reaches only the homes of later releases.
"""

import textwrap
from dataclasses import dataclass, field

HEADERS = {"/plain": None, "/token": {"Authorization": "Bearer made-up"}, "/tenant": {"X-Tenant": "north"}}
"""By path. The journal holds no header's value, and yet a key may cover it."""

PRELUDE = """\
from openprogram import *
from openprogram.tools import *


def note(text):
    with open("log.txt", "a") as log:
        print(text, file=log)


"""


@dataclass(frozen=True)
class Case:
    """`then` holds the commands after the first `run`, less the run's id. In those, `{edit}` is the edited draft.

    `since` is the first journal format whose release can make it. With `begun_earlier`, the release before does the
    first `run`. A case that `sends` is given the shop's address.
    """

    code: str
    status: str = "completed"
    flags: tuple = ()
    then: tuple = ()
    edit: tuple = ("", "")
    files: dict = field(default_factory=dict)
    since: int = 1
    sends: bool = False
    begun_earlier: bool = False
    exported: bool = False

    @property
    def draft(self):
        return PRELUDE + textwrap.dedent(self.code).lstrip()


def _request(method, path):
    code = f"""
        def workflow(shop):
            return http_request({method!r}, shop + {path!r}, headers={HEADERS[path]!r}, json={{"order": 7}}).text
        """
    return Case(code, sends=True, exported=path == "/token")


_SEND = """
    @tool(effect="once")
    def send(text: str) -> str:
        note(f"send {text}")
        return f"sent {text}"


    def workflow():
        return send("Hello")
    """
_REWORDED = ('"Hello"', '"Good day"')

CASES = {
    "replies": Case(
        """
        def workflow():
            names = [llm("Pick a name."), llm("Pick a name.")]
            sides = parallel([lambda: llm("Describe the north."), lambda: llm("Describe the south.")])
            return [*names, *sides, llm(f"Greet {names[1]}")]
        """,
        exported=True,
    ),
    "thinking": Case(
        """
        def workflow():
            return [llm("Think of a number."), ask_user("Go on?"), llm("Think of another.")]
        """,
        status="paused",
        flags=("--model", "anthropic:stored"),
    ),
    "questions": Case(
        """
        def workflow():
            name = ask_user("Which name?")
            greeting = llm(f"Greet {name}")
            answers = parallel([lambda: ask_user("Ship it?", ["yes", "no"]), lambda: ask_user("Where to?")])
            return [name, greeting, *answers]
        """,
        status="paused",
        then=(("resume", "--answer", "Li"),),
    ),
    "corrected-llm": Case(
        """
        def workflow():
            name = llm("Pick a name.")
            return [name, llm(f"Greet {name}")]
        """,
        then=(("resume", "--set", "0=Mei"),),
        since=2,
        exported=True,
    ),
    "corrected-verdict": Case(
        """
        def workflow():
            return conditional("Is it polite?", "Go away.", if_true=lambda: "polite", if_false=lambda: "rude")
        """,
        then=(("resume", "--set", "0=NO"),),
        since=2,
        exported=True,
    ),
    "corrected-twin": Case(
        """
        def workflow():
            return [llm("Pick a name.") for _ in range(3)]
        """,
        then=(("resume", "--set", "1=Mei"),),
        since=2,
    ),
    "corrected-read": Case(
        """
        @tool(effect="read")
        def price(item: str) -> int:
            return len(item)


        def workflow():
            return [price("tea"), price("cake")]
        """,
        then=(("resume", "--set", "1=40"),),
        since=2,
        exported=True,
    ),
    "approvals": Case(
        """
        @tool(effect="once", approve=True)
        def refund(order: int) -> str:
            note(f"refund {order}")
            return f"refunded {order}"


        def workflow():
            return [refund(7), refund(8)]
        """,
        status="paused",
        then=(("resume", "--answer", "yes"),),
        since=2,
    ),
    "llm-in-read": Case(
        """
        @tool(effect="read")
        def describe(item: str) -> str:
            return llm(f"Describe {item}.")


        def workflow():
            return llm(f"Shorten {describe('tea')}")
        """,
        exported=True,
    ),
    "writes": Case(
        """
        @tool(effect="write")
        def add(item: str) -> str:
            note(f"add {item}")
            return f"added {item}"


        def workflow():
            added = [add("tea"), add("cake"), add("milk")]
            return [*added, run_command("echo command >> log.txt; echo done").stdout]
        """,
        exported=True,
    ),
    "command": Case(
        """
        def workflow():
            return run_command("echo command >> log.txt; echo done").stdout
        """
    ),
    "rewrite": Case(
        """
        def workflow():
            better = llm(f"Improve {read_file('notes.txt')}")
            write_file("notes.txt", better)
            write_file("new.txt", "first")
            edit_file("new.txt", "first", "first and second")
            return better
        """,
        files={"notes.txt": "a rough note"},
        exported=True,
    ),
    "once": Case(_SEND, exported=True),
    "once-optional": Case(
        """
        @tool(effect="once")
        def charge(cents: int, currency: str = "EUR") -> str:
            note(f"charge {cents} {currency}")
            return f"{cents} {currency}"


        def workflow():
            return [charge(100), charge(200, "USD"), charge(300, currency="EUR"), charge(cents=400)]
        """,
        exported=True,
    ),
    "once-keyed": Case(
        """
        @tool(effect="once", key=lambda order, text: order)
        def confirm(order: int, text: str) -> str:
            note(f"confirm {order} {text}")
            return f"confirmed {order} with {text}"


        def workflow():
            return [confirm(7, "Hello"), confirm(8, "Hello")]
        """,
        edit=_REWORDED,
        then=(("resume", "--code", "{edit}"),),
    ),
    "once-closures": Case(
        """
        def till_of(customer):
            @tool(effect="once")
            def charge(cents: int) -> str:
                note(f"charge {customer} {cents}")
                return f"{customer} paid {cents}"

            return charge


        def workflow():
            return [till_of("Ann")(100), till_of("Bo")(200)]
        """,
        exported=True,
    ),
    "once-twin-closures": Case(
        """
        def till_of(customer):
            @tool(effect="once")
            def charge(cents: int) -> str:
                note(f"charge {customer} {cents}")
                return f"{customer} paid {cents}"

            return charge


        def workflow():
            return [till_of("Ann")(100), till_of("Bo")(100)]
        """
    ),
    "once-list": Case(
        """
        def workflow():
            sent = []

            @tool(effect="once")
            def send(text: str) -> str:
                note(f"send {text}")
                sent.append(text)
                return f"sent {text}"

            return {"receipts": [send("one"), send("two")], "sent": sent}
        """
    ),
    "once-nested": Case(
        """
        @tool(effect="once")
        def charge(cents: int) -> str:
            note(f"charge {cents}")
            return f"paid {cents}"


        @tool(effect="once")
        def order(item: str) -> str:
            note(f"order {item}")
            return f"{item}: {charge(100)}"


        def workflow():
            return order("tea")
        """
    ),
    "post": _request("POST", "/plain"),
    "post-token": _request("POST", "/token"),
    "post-header": _request("POST", "/tenant"),
    "put": _request("PUT", "/plain"),
    "agent": Case(
        """
        def workflow():
            return [llm("Pick a name."), agent("Note the visit.")]
        """,
        exported=True,
    ),
    "uncertain": Case(
        """
        @tool(effect="once")
        def send(text: str) -> str:
            note(f"send {text}")
            with open("log.txt") as log:
                if len(log.readlines()) == 1:
                    raise ConnectionError("The line went dead")
            return f"sent {text}"


        def workflow():
            return [llm("Pick a name."), send("Hello")]
        """,
        status="paused",
        then=(("resume",),),
    ),
    "held": Case(_SEND, status="paused", edit=_REWORDED, then=(("resume", "--code", "{edit}"),), since=2),
    "held-skipped": Case(
        _SEND, edit=_REWORDED, then=(("resume", "--code", "{edit}"), ("resume", "--uncertain", "skip")), since=2
    ),
    "rerun": Case(
        """
        @tool(effect="once")
        def send(text: str) -> str:
            note(f"send {text}")
            return f"sent {text}"


        def workflow():
            run_command("echo command >> log.txt")
            return [llm("Pick a name."), send("Hello")]
        """,
        then=(("rerun",),),
        since=2,
    ),
    "sample": Case(
        """
        def workflow():
            return for_each(["tea", "cake", "milk", "jam"], lambda item: llm(f"Describe {item}."))
        """,
        status="paused",
        flags=("--sample", "2"),
        since=2,
    ),
    "begun-earlier": Case(
        """
        @tool(effect="once")
        def send(text: str) -> str:
            note(f"send {text}")
            return f"sent {text}"


        def workflow():
            before = [llm("Pick a name."), send("Hello")]
            return [*before, llm(f"Greet {ask_user('Which name?')}"), send("Goodbye")]
        """,
        then=(("resume", "--answer", "Li"),),
        since=2,
        begun_earlier=True,
        exported=True,
    ),
    "agent-begun-earlier": Case(
        """
        def workflow():
            return [llm("Pick a name."), agent("Note the visit.")]
        """,
        then=(("resume",),),
        since=2,
        begun_earlier=True,
        exported=True,
    ),
}
