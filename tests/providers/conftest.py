import contextlib
import os
import textwrap
from dataclasses import replace

import pytest
from support.makers import NAMES, Makers
from support.provider import KEY, MockProvider

from openprogram.core.protocol import Message, ModelRequest
from openprogram.models import Control, open_provider, retry
from openprogram.models.endpoints import SERVICES


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch):
    """No key or address of this machine, and no SDK that looks for a cloud's metadata service."""
    for service in SERVICES.values():
        for name in (service.url_variable, *service.key_variables):
            monkeypatch.delenv(name, raising=False)
    off = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "AWS_REGION": "us-east-1"}
    files = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in {**off, **files, "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def configure(home):
    """Write config.toml."""

    def write(text):
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def serve(monkeypatch):
    """Start a mock with these replies, and point every provider at it."""
    monkeypatch.setattr(retry, "BACKOFF", (0.001,) * len(retry.BACKOFF))
    monkeypatch.setattr(retry, "LIMIT_BACKOFF", (0.001,) * len(retry.LIMIT_BACKOFF))
    monkeypatch.setattr(retry, "SPACING", 0.001)
    with contextlib.ExitStack() as stack:

        def start(replies, **options):
            mock = stack.enter_context(MockProvider(replies, **options))
            for name, value in mock.env.items():
                monkeypatch.setenv(name, value)
            return mock

        yield start


@pytest.fixture
def makers(serve, monkeypatch):
    """Start the server, and give its address to a family as the one that its maker has. Returns the model's name."""
    with contextlib.ExitStack() as stack:

        def start(family, replies):
            server, service = stack.enter_context(Makers(replies)), SERVICES[family]
            monkeypatch.setitem(SERVICES, family, replace(service, url=server.url))
            # Bedrock's bearer token needs HTTPS, so it signs with an access key, whose id is in the request.
            monkeypatch.setenv("AWS_ACCESS_KEY_ID" if family == "bedrock" else service.key_variables[0], KEY)
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            return server, f"{family}:{NAMES[family]}"

        yield start


@pytest.fixture(params=["openai:mock", "anthropic:claude-sonnet-5-5"])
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
