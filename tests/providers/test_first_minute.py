"""What a new user is told: the offer of a provider whose key is set, and `doctor --ask`."""

import json

import pytest
from support.provider import KEY, Error, call

from openprogram import Runtime, llm
from openprogram.cli.doctor import doctor
from openprogram.errors import ProviderUnavailable

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def checks(capsys):
    def run(**flags):
        code = doctor(json=True, **flags)
        return code, {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}

    return run


def capable(request):
    if request.tools:
        return request.results[-1] if request.results else call("secret_word")
    if "France" in request.prompt:
        return '{"name": "Paris", "country": "France"}'
    return "YES" if "cat" in request.prompt else "Hello"


def test_a_key_in_the_environment_is_offered_beside_the_download(monkeypatch, tmp_path, checks):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with (
        pytest.raises(ProviderUnavailable, match=r"GB.*--model anthropic:claude.*ANTHROPIC_API_KEY") as raised,
        Runtime(),
    ):
        llm("Hello")
    assert KEY not in str(raised.value)
    code, found = checks(ask=True)
    assert (code, found["ask"]["ok"], "--model anthropic:" in found["model"]["detail"]) == (1, False, True)


def test_doctor_sends_nothing_until_it_is_told_to_ask(serve, checks):
    mock = serve(capable)
    checks()
    assert mock.requests == []
    _, found = checks(ask=True)
    assert [found[kind]["ok"] for kind in ("text", "typed", "verdict", "tools")] == [True] * 4
    assert len(mock.requests) == 5


@pytest.mark.parametrize(
    ("tools", "detail"), [(Error(400, "No tools here"), "No tools here"), ("I cannot", "without calling the tool")]
)
def test_doctor_says_which_kind_fails(serve, checks, tools, detail):
    serve(lambda request: tools if request.tools else capable(request))
    code, found = checks(ask=True, model="ollama:mock")
    assert (code, found["verdict"]["ok"], found["tools"]["ok"]) == (1, True, False)
    assert detail in found["tools"]["detail"]


def test_doctor_stops_at_a_refused_key(serve, checks):
    mock = serve([Error(401)])
    code, found = checks(ask=True)
    assert (code, len(mock.requests), found["tools"]["detail"]) == (1, 1, "openai:mock: not tried")
    assert "OPENAI_API_KEY" in found["text"]["detail"]
