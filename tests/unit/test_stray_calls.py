"""A call that has no run is not sent to the default model while an open run has chosen another."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.provider import MockProvider

from openprogram import Runtime, llm
from openprogram.errors import Refused


@pytest.fixture
def provider(workspace, monkeypatch):
    with MockProvider(lambda request: "reply") as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)
        yield mock


def from_a_handlers_thread(run_options, call_options):
    def handler():
        with Runtime(**run_options), ThreadPoolExecutor(1) as pool:
            return pool.submit(llm, "The private record", **call_options).result()

    with ThreadPoolExecutor(1) as server:
        return server.submit(handler).result()


def test_it_is_refused_only_while_that_run_is_open(provider):
    with pytest.raises(Refused, match="copy_context"):
        from_a_handlers_thread({"model": "openai:private"}, {})
    assert provider.prompts == []
    assert llm("Later") == "reply"


def test_it_is_sent_if_it_names_its_model_or_the_run_has_the_default(provider):
    assert from_a_handlers_thread({"model": "openai:private"}, {"model": "openai:public"}) == "reply"
    assert from_a_handlers_thread({}, {}) == "reply"
