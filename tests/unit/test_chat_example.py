"""The chat example under uvicorn, with real kills."""

import json
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.provider import MockProvider, call

EXAMPLES = Path(__file__).parents[2] / "examples"
USERS = [f"user{number:02}" for number in range(50)]


class Server:
    def __init__(self, env):
        self._env = {**os.environ, **env}
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=200)
        self._start()

    def _start(self):
        descriptor = self._socket.fileno()
        command = [sys.executable, "-m", "uvicorn", "chat:app", "--app-dir", EXAMPLES, "--fd", str(descriptor)]
        self._process = subprocess.Popen([*command, "--log-level", "error"], env=self._env, pass_fds=[descriptor])

    def kill(self, *, restart=True):
        self._process.kill()
        self._process.wait()
        self._start() if restart else self._socket.close()

    def post(self, user, **body):
        """The streamed text, and the last event."""
        url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/chats/{user}"
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=200) as response:
            events = [json.loads(line) for line in response]
        return "".join(event.get("text", "") for event in events), events[-1]


@pytest.fixture
def chat(workspace):
    everyone_is_in = threading.Barrier(len(USERS), timeout=200)

    def reply(request):
        first, prompt = request["messages"][1]["content"], request.prompt
        if prompt.startswith("I am"):
            everyone_is_in.wait()
        if prompt.startswith("Refund"):
            return call("refund", order=prompt.split()[1])
        if prompt == "Loop" or "no tool" in prompt:
            return call("unknown")
        return f"<think>private</think>{first} / {prompt} / {len(request['messages'])}"

    with MockProvider(reply) as mock:
        server = Server(mock.env)
        server.mock = mock
        yield server
        server.kill(restart=False)
    assert mock.refusals == []


def test_50_users_at_once_share_nothing_and_survive_kills(chat, workspace):
    def each(step):
        with ThreadPoolExecutor(len(USERS)) as pool:
            return dict(zip(USERS, pool.map(step, USERS), strict=True))

    def answer(user):
        [entry] = waiting[user]["pending"]
        word = "yes" if user in approving else "no"
        return chat.post(user, turn=waiting[user]["turn"], answers={entry["id"]: word})

    approving, spender = USERS[::2], USERS[-1]
    for user, got in each(lambda user: chat.post(user, text=f"I am {user}")).items():
        assert got == (f"I am {user} / I am {user} / 2", {"done": True})
    chat.kill()

    def ask_for_a_refund(user):
        if user == spender:
            assert "5 model requests" in chat.post(user, text="Loop")[1]["error"]
        return chat.post(user, text=f"Refund {user}")[1]

    waiting = each(ask_for_a_refund)
    assert [waiting[user]["pending"][0]["arguments"] for user in USERS] == [{"order": user} for user in USERS]
    assert "error" in chat.post(USERS[1], turn=waiting[USERS[0]]["turn"], answers={})[1]
    chat.kill()

    for user, (text, last) in each(answer).items():
        assert (text.startswith(f"I am {user} / "), text.endswith(" / 6"), last) == (True, True, {"done": True})
        assert (f"Order {user} was refunded" if user in approving else "declined") in text
    chat.post(USERS[0], text="Refund another")
    assert "error" in answer(USERS[0])[1], "a yes that comes twice must not approve the next refund"

    refunds = (workspace / "chats" / "refunds.log").read_text().split()
    assert sorted(map(json.loads, refunds)) == approving
    assert len(chat.mock.requests) == 3 * len(USERS) + 5 + 1
