"""`completed` is true: what the product knows to be missing is named, and nothing is sent twice."""

import http.server
import shlex
import threading

import pytest
from support.provider import MockProvider

from openprogram import Runtime, llm, parallel, repeat_until, scripted, tool, validate_and_retry

TOTAL = """
    def workflow():
        amounts = for_each(list_files("bills/*"), lambda name: int(read_file(name)), keep_going=True)
        return sum(filter(None, amounts))
"""


@pytest.fixture
def bills(workspace):
    (workspace / "bills").mkdir()
    for name, text in {"a": "1", "b": "two", "c": "three"}.items():
        (workspace / "bills" / name).write_text(text)
    return workspace / "bills"


def test_the_result_is_given_each_lack_is_named_and_the_last_line_finishes_the_run(cli, bills):
    first = cli("run", cli.draft(TOTAL), "--id", "r", "--json")
    assert (first.returncode, first.json["status"], first.json["result"]) == (4, "incomplete", 1)
    assert [entry["name"] for entry in first.json["missing"]] == ["bills/b", "bills/c"]
    assert cli("resume", "r", "--json").json["missing"] == cli("show", "r", "--json").json["missing"] != []
    (bills / "b").write_text("2")
    assert len(cli("rerun", "r", "--json").json["missing"]) == 1
    (bills / "c").write_text("3")
    advice = shlex.split(first.stderr.splitlines()[-1].partition("openprogram ")[2])
    last = cli(*advice, "--json")
    assert (last.returncode, last.json["result"], last.json["missing"]) == (0, 6, [])


def test_an_error_that_the_program_catches_is_not_missing(cli):
    code = "def workflow():\n    try:\n        read_file('gone')\n    except OSError:\n        return 'none'"
    assert cli("run", cli.draft(code)).returncode == 0


def test_one_cause_is_one_warning(cli, workspace):
    for number in range(30):
        (workspace / f"{number}.csv").write_text("a,b\nx,1\ny,2\nz,many\nw,4\n")
    code = "def workflow():\n    return len([read_table(name) for name in list_files('*.csv')])"
    [warning] = cli("run", cli.draft(code), "--json").json["warnings"]
    assert warning.endswith("and 19 more")


def test_calls_with_one_key_have_one_effect_in_one_attempt(workspace):
    @tool(effect="once", key=lambda order, note: order)
    def charge(order: int, note: str) -> str:
        with open("ledger", "a") as ledger:
            ledger.write(f"{order} ")
        return note

    with Runtime():
        receipts = parallel([lambda note=note: charge(7, note) for note in "abcdef"])
        assert {*receipts, charge(7, "late")} == {receipts[0]}
        charge(8, "other")
    assert (workspace / "ledger").read_text() == "7 8 "


SENDING = """
    @tool(effect="once")
    def {name}(to: str) -> None:
        with open("sent", "a") as file:
            file.write(to + " ")

    def workflow():
        {name}("ann")
        llm("go on")
        {name}("bo")
"""


@pytest.mark.parametrize(("choice", "sent"), [("skip", "ann bo "), ("retry", "ann ann bo ")])
@pytest.mark.parametrize("again", ["the same command", "a renamed tool"])
def test_what_may_have_been_sent_before_an_outage_waits_for_a_person(cli, workspace, again, choice, sent):
    command = ("run", cli.draft(SENDING.format(name="mail")), "--allow", "write", "--json")
    with MockProvider(lambda request: "ok") as mock:
        cli.env = mock.env
        stopped = cli(*command, "--max-calls", "0").json
        if again == "the same command":
            paused = cli(*command).json
        else:
            renamed = cli.draft(SENDING.format(name="send"))
            paused = cli("resume", stopped["run"], "--code", renamed, "--max-calls", "9", "--json").json
        assert (paused["status"], (workspace / "sent").read_text()) == ("paused", "ann ")
        assert any(cli("resume", paused["run"], "--uncertain", choice).returncode == 0 for _ in ("ann", "bo"))
    assert (workspace / "sent").read_text() == sent


@pytest.mark.parametrize("way", ["send", "tool(send)"])
@pytest.mark.parametrize(("refusals", "status"), [(2, "completed"), (4, "incomplete")])
def test_a_send_that_got_429_is_made_once_in_the_end(cli, refusals, status, way):
    answers = []

    class Busy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            answers.append(429 if len(answers) < refusals else 200)
            self.send_response(answers[-1])
            self.send_header("Retry-After", "0")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}"
        send = f"def send():\n    return http_request('POST', 'http://{place}/').status"
        draft = cli.draft(f"{send}\ndef workflow():\n    return {way}()")
        assert cli("run", draft, "--id", "r", "--allow", f"http={place}", "--json").json["status"] == status
        assert [cli("resume", "r", "--json").json["result"] for _ in range(2)] == [200, 200]
        server.shutdown()
    assert answers == [429] * refusals + [200]


@pytest.mark.parametrize("first", ["the old run", "the new run"])
def test_only_one_of_two_runs_of_a_command_goes_on_sending(cli, workspace, first):
    command = ("run", cli.draft(SENDING.format(name="mail")), "--allow", "write", "--json")
    with MockProvider(lambda request: "ok") as mock:
        cli.env = mock.env
        resumes = [
            ("resume", cli(*command, "--max-calls", "0").json["run"], "--max-calls", "9"),
            ("resume", cli(*command).json["run"], "--uncertain", "skip"),
        ]
        order = resumes if first == "the old run" else resumes[::-1]
        assert [cli(*resume).returncode for resume in order] == [0, 2]
    assert (workspace / "sent").read_text() == "ann bo "


def test_a_check_that_failed_in_a_rejected_try_is_not_missing():
    with scripted(["bad", "good"]), Runtime() as run:
        drafting = lambda: validate_and_retry(lambda: llm("write"), "good".__eq__, max_retries=0)  # noqa: E731
        assert repeat_until(drafting, "good".__eq__) == "good"
    assert (run.status, run.missing) == ("completed", [])


def test_retry_failed_reaches_a_check_inside_a_tool():
    @tool(effect="read")
    def draft() -> str:
        return validate_and_retry(lambda: llm("write"), "good".__eq__, max_retries=0)

    ends = []
    with scripted(["bad", "good"]):
        for options in ({}, {}, {"retry_failed": True}):
            with Runtime(run_id="r", **options) as run:
                result = draft()
            ends.append((result, run.status))
    assert ends == [("bad", "incomplete"), ("bad", "incomplete"), ("good", "completed")]


def test_a_correction_that_no_longer_applies_is_missing_until_it_is_taken_back(cli, workspace):
    (workspace / "a").write_text("one")
    cli("run", cli.draft("def workflow():\n    return read_file('a')"), "--id", "r")
    cli("resume", "r", "--set", "0=fixed")
    (workspace / "a").write_text("two")
    resumes = [cli("resume", "r") for _ in range(2)]
    assert [resume.returncode for resume in resumes] == [4, 4]
    assert cli(*shlex.split(resumes[-1].stderr.splitlines()[-1].partition("openprogram ")[2])).returncode == 0
