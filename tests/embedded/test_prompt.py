"""Chat templates that take fewer kinds of conversation than ours."""

import pytest

from openprogram.core.protocol import Message
from openprogram.embedded.engine.prompt import Tokenizer
from openprogram.errors import ModelError

MESSAGES = [Message("system", "Rules"), Message("user", "Q1"), Message("assistant", "A1"), Message("user", "Q2")]


class Server:
    """Each byte is a token. Its template `refuses` or `drops` the messages of one role."""

    def __init__(self, refuses="", drops=""):
        self._refuses, self._drops = refuses, drops

    def call(self, path, body=None):
        if path == "/props":
            return {"chat_template": "", "eos_token": "$", "default_generation_settings": {"n_ctx": 99}}
        if path == "/tokenize":
            return {"tokens": list(body["content"].encode())}
        if any(turn["role"] == self._refuses for turn in body["messages"]):
            raise ModelError("Role not supported")
        turns = (f"<{turn['role']}>{turn['content']}" for turn in body["messages"] if turn["role"] != self._drops)
        return {"prompt": "".join(turns)}


@pytest.mark.parametrize(
    ("server", "fixed"),
    [
        (Server(), b"<system>Rules<user>"),
        (Server(refuses="system"), b"<user>Rules\n\n"),
        (Server(drops="system"), b"<user>Rules\n\n"),
    ],
)
def test_system_message_reaches_a_model_whose_template_has_no_place_for_it(server, fixed):
    prompt = Tokenizer(server).prompt(MESSAGES, 1)
    assert (bytes(prompt.tokens), prompt.fixed) == (fixed + b"Q1<assistant>A1<user>Q2", len(fixed))


def test_template_that_loses_a_message_is_refused():
    with pytest.raises(ModelError, match="leaves out a message"):
        Tokenizer(Server(drops="assistant")).prompt(MESSAGES, 0)
