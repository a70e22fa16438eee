"""What waits for a person: a `once` call that may be a repeat, and questions with lasting ids."""

import asyncio
import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.resuming import Resumable

import openprogram
from openprogram import Runtime, ask_user, for_each, llm, parallel, tool
from openprogram.errors import InputNeeded, Refused
from openprogram.host.attempt import holding, worker_server
from openprogram.tools import http_request


@pytest.fixture
def run(workspace):
    return Resumable()


@pytest.fixture
def send(tmp_path):
    log = tmp_path / "sent"
    log.touch()

    @tool(effect="once")
    def send(to: str, text: str) -> None:
        with log.open("a") as file:
            print(to, text, file=file)

    send.log = lambda: sorted(log.read_text().splitlines())
    return send


@pytest.mark.parametrize(("choice", "sent"), [("skip", []), ("retry", ["bob bob 2"])])
def test_mail_in_new_words_waits_and_is_settled_for_good(run, send, choice, sent):
    def mail(*names):
        return lambda: for_each(names, lambda to: send(to, llm(to)))

    run(mail("ann", "bob"))
    run.cut_short(mail("ann", "bob"), redo=[2])
    [entry] = run.last.pending
    assert (entry["call"], entry["earlier"]) == ("send(to='bob', text='bob 2')", "send(to='bob', text='bob 1')")
    run.cut_short(mail("ann", "bob"), rerun=True)
    assert run.last.pending == [entry]
    run(mail("ann", "bob"), uncertain=choice)
    run(mail("ann", "bob", "cy"), rerun=True)
    assert (send.log(), run.last.warnings) == (["ann ann 1", "bob bob 1", *sent, "cy cy 1"], [])


def test_other_branches_take_their_calls_first(run, send):
    run(lambda: send("ann", "hi"))
    run(lambda: parallel([lambda: send("new", "hi"), lambda: (time.sleep(0.1), send("ann", "hi"))]), rerun=True)
    assert send.log() == ["ann hi", "new hi"]


def test_each_reworded_mail_is_shown_beside_its_own_original(run, send):
    run(lambda: for_each(["ann", "bob"], lambda to: send(to, "hi")))
    run.cut_short(lambda: for_each(["bob", "ann"], lambda to: send(to, "hello")), rerun=True)
    assert [entry["earlier"] for entry in run.last.pending] == [f"send(to='{to}', text='hi')" for to in ("bob", "ann")]


def test_keyed_calls_never_pause(run, capsys):
    send = tool(effect="once", key=lambda to, text: to)(lambda to, text: print(to))
    run(lambda: send("ann", "hi"))
    run(lambda: [send("bob", "hi"), send("ann", "hello")], rerun=True)
    assert capsys.readouterr().out.split() == ["ann", "bob"]


def test_adding_a_key_sends_nothing_again(run, capsys):
    def send(to):
        print(to)

    run(lambda: tool(effect="once")(send)("ann"))
    run(lambda: tool(effect="once", key=lambda to: to)(send)("ann"), rerun=True)
    assert capsys.readouterr().out == "ann\n"


def test_correction_that_moves_a_mail_to_another_branch_waits(run, send):
    def body():
        chosen = llm("ann")
        for_each(["ann 1", "bob"], lambda to: to == chosen and send(to, "hi"))

    run(body)
    run.cut_short(body, set={0: "bob"})
    assert send.log() == ["ann 1 hi"]


@pytest.fixture
def request_(run):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            request.received.append(f"{self.path} {json.loads(self.rfile.read(int(self.headers['Content-Length'])))}")
            self.send_response(204), self.end_headers()

        do_POST = do_PUT = do_DELETE = answer

    def request(path, text, method="POST", **more):
        http_request(method, f"http://127.0.0.1:{server.server_port}{path}", json=text, **more)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        request.received, run.options["allow"] = [], [f"http=127.0.0.1:{server.server_port}"]
        yield request
        server.shutdown()


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_http_write_is_sent_once_whatever_its_token(run, request_, method):
    for token in ("old", "new"):
        run(lambda token=token: request_("/mail", "a", method, headers={"Authorization": token}), rerun=True)
    assert request_.received == ["/mail a"]


def test_http_key_holds_for_one_address_and_may_be_added_later(run, request_):
    run(lambda: [request_("/mail", "a"), request_("/mail", "b", key=2)])
    later = [("/label", "c", 2), ("/mail", "a", 1), ("/mail", "B", 2)]
    run(lambda: [request_(path, text, key=key) for path, text, key in later], rerun=True)
    assert request_.received == ["/mail a", "/mail b", "/label c"]


@pytest.mark.parametrize(("path", "author"), [("/new-token/mail", "ann"), ("/old-token/mail", "bob")])
def test_http_write_that_is_nearly_the_same_waits(run, request_, path, author):
    run(lambda: request_("/old-token/mail", "a", headers={"X-Author": "ann"}))
    run.cut_short(lambda: request_(path, "a", headers={"X-Author": author}), rerun=True)
    assert (run.last.status, len(request_.received)) == ("paused", 1)


def test_answer_by_id_reaches_only_its_question(run):
    def body():
        return ask_user("Refund?", ["yes", "no"]), ask_user("Delete the account?", ["yes", "no"])

    run.cut_short(body)
    [refund] = run.last.pending
    run.cut_short(body, rerun=True)
    assert run.last.pending == [refund]
    for _ in range(2):
        run.cut_short(body, answers={refund["id"]: "yes"})
        [delete] = run.last.pending
        assert delete["question"] == "Delete the account?"
    with pytest.raises(Refused, match="already has the answer"):
        run(body, answers={refund["id"]: "no"})
    with pytest.raises(Refused, match=f"no question with the id 'x'. The pending ones: {delete['id']}"):
        run(body, answers={"x": "no"})
    assert run(body, answers={str(delete["id"]): "No"}) == ("yes", "no")


@pytest.fixture
def no_deadlock_limit(monkeypatch):
    """A test that needed the limit would now hang."""
    monkeypatch.setattr(holding, "DEADLOCK_SECONDS", math.inf)


def test_a_new_call_waits_for_a_sibling_however_slow(run, send, no_deadlock_limit):
    def slow():
        parallel([lambda: time.sleep(0.3), lambda: None])
        send("ann", "hi")

    run(lambda: send("ann", "hi"))
    run(lambda: parallel([lambda: send("new", "hi"), slow]), rerun=True)
    assert send.log() == ["ann hi", "new hi"]


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_run_pauses_once_every_branch_has_ended_or_waits(run, send, no_deadlock_limit, width):
    def mail(text):
        return lambda: for_each(["ann", "", "bob"], lambda to: to and send(to, text), max_concurrency=width)

    run(mail("hi"))
    run.cut_short(mail("hello"), rerun=True)
    assert len(run.last.pending) == 2


def test_tasks_count_as_branches(run, send, no_deadlock_limit):
    async def mail(to, text, delay):
        await asyncio.sleep(delay)
        await asyncio.to_thread(send, to, text)

    async def attempt(text, *names):
        async with Runtime(run_id="run", rerun=True):
            await asyncio.gather(*(mail(to, text, index / 10) for index, to in enumerate(names)))

    asyncio.run(attempt("hi", "ann"))
    asyncio.run(attempt("hi", "new", "ann"))
    with pytest.raises(InputNeeded):
        asyncio.run(attempt("hello", "new", "ann"))
    assert send.log() == ["ann hi", "new hi"]


def test_a_waiting_call_gives_way_if_it_holds_a_lock_that_the_others_need(run, send, monkeypatch):
    monkeypatch.setattr(holding, "DEADLOCK_SECONDS", 0.2)
    lock = threading.Lock()

    def mail(to, text):
        with lock:
            send(to, text)

    run(lambda: for_each(["ann", "bob"], lambda to: mail(to, "hi")))
    run.cut_short(lambda: for_each(["ann", "bob"], lambda to: mail(to, "hello")), rerun=True)
    assert send.log() == ["ann hi", "bob hi"]


def test_nobody_is_asked_when_later_items_take_all_the_earlier_calls(cli, workspace):
    draft = cli.draft("""
        @tool(effect="once")
        def send(to: str) -> None:
            with open("sent", "a") as file:
                print(to, file=file)

        def workflow():
            for_each(read_file("names").split(), send, max_concurrency=2)
    """)
    (workspace / "names").write_text("x y")
    cli("run", draft, "--id", "r", "--allow", "write")
    (workspace / "names").write_text("a b c x y")
    assert cli("rerun", "r", "--json").json["status"] == "completed"
    assert sorted((workspace / "sent").read_text().split()) == ["a", "b", "c", "x", "y"]


def test_the_limit_for_a_deadlock_does_not_decide_whether_a_draft_pauses(cli, workspace, monkeypatch):
    monkeypatch.setattr(holding, "DEADLOCK_SECONDS", 0.1)
    monkeypatch.setattr(worker_server, "GRACE_SECONDS", 0.1)
    draft = cli.draft("""
        import time

        @tool(effect="once")
        def send(to: str) -> None:
            with open("sent", "a") as file:
                print(to, file=file)

        def workflow(names):
            for_each(names.split(), lambda to: (time.sleep(to == "slow"), send(to)))
    """)
    openprogram.run(draft, arguments={"names": "slow"}, run_id="r", allow=["write"])
    assert openprogram.rerun("r", arguments={"names": "new slow"}).status == "completed"
    assert (workspace / "sent").read_text().split() == ["slow", "new"]
