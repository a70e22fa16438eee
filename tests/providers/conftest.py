import contextlib

import pytest
from support.provider import MockProvider

from openprogram.core.protocol import Message, ModelRequest
from openprogram.models import Control, open_provider, retry


@pytest.fixture
def serve(monkeypatch):
    """Start a mock with these replies, and point every provider at it."""
    monkeypatch.setattr(retry, "BACKOFF", (0.001,) * len(retry.BACKOFF))
    with contextlib.ExitStack() as stack:

        def start(replies, **options):
            mock = stack.enter_context(MockProvider(replies, **options))
            for name, value in mock.env.items():
                monkeypatch.setenv(name, value)
            return mock

        yield start


@pytest.fixture(params=["openai:mock", "anthropic:mock"])
def model(request):
    return request.param


@pytest.fixture
def complete():
    """Ask a provider directly. Each model's provider is opened once, as in a run."""
    providers = {}

    def ask(model, prompt="Hello", *, control=None, **fields):
        if model not in providers:
            providers[model] = open_provider(model)
        messages = (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
        return providers[model].complete(ModelRequest(messages, **fields), control or Control())

    yield ask
    for provider in providers.values():
        provider.close()
