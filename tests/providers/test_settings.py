"""`Model`, `[models.NAME]`, fallbacks and prices."""

import pickle

import pytest
from support.provider import KEY, Answer, Error

from openprogram import Model, Runtime, conditional, llm, scripted
from openprogram.errors import ModelError, ProviderUnavailable, Refused

pytestmark = pytest.mark.usefixtures("workspace")


def ask(model, run_id=None, **settings):
    with Runtime(run_id=run_id, **settings) as run:
        return llm("Hello", model=model), run


def test_settings_reach_the_server_wherever_a_name_goes(serve):
    mock = serve(["a", "b", "YES"])
    tuned = Model("openai:tuned", temperature=0.5, effort="low", max_output=300)
    with Runtime(model=tuned, judge_model=Model(tuned, temperature=0)):
        llm("By default")
        llm("By name", model=Model("openai:other", temperature=1))
        conditional("It is polite.", "Thanks", lambda: 1)
    names = ("model", "temperature", "reasoning_effort", "max_completion_tokens")
    assert [[request.get(name) for name in names] for request in mock.requests] == [
        ["tuned", 0.5, "low", 300],
        ["other", 1, None, None],
        ["tuned", 0, "low", 300],
    ]


def test_a_draft_has_model_and_cannot_name_an_address(serve, cli):
    mock, other = serve(["a"]), serve([])
    draft = f"""
        def workflow():
            try:
                llm("Elsewhere", model='openai:mock {{"base_url": "{other.url}"}}')
            except ModelError as error:
                return llm("Hello", model=Model("openai:mock", temperature=0.25)), str(error)
    """
    answer, refusal = cli("run", cli.draft(draft), "--json", env=mock.env).json["result"]
    assert (answer, mock.requests[0]["temperature"], other.requests) == ("a", 0.25, [])
    assert "no setting 'base_url'" in refusal


@pytest.mark.parametrize(
    ("changed", "is_asked_again"),
    [
        (Model("openai:mock"), False),
        (Model("openai:mock", fallback="openai:spare"), False),
        ("priced", False),
        (Model("openai:mock", temperature=0), True),
        (Model("openai:mock", effort="high"), True),
        (Model("openai:mock", max_output=50), True),
        ("elsewhere", True),
    ],
)
def test_only_what_changes_the_reply_is_in_the_key(serve, configure, changed, is_asked_again):
    mock = serve(["first", "second"])
    configure(f"""
        models.priced = {{ model = "openai:mock", input_price = 1, output_price = 2 }}
        models.elsewhere = {{ model = "openai:mock", base_url = "{mock.url}/b/v1", key_env = "OPENAI_API_KEY" }}
    """)
    ask("openai:mock", "r")
    assert ask(changed, "r")[0] == ("second" if is_asked_again else "first")


def test_one_run_uses_two_endpoints_and_each_gets_only_its_own_key(serve, configure, monkeypatch, home):
    keyed, keyless, usual = serve(["keyed"], key="another-key"), serve(["keyless"], key=""), serve(["usual"])
    monkeypatch.setenv("LAB_KEY", "another-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    configure(f"""
        models.lab = {{ model = "openai:big", base_url = "{keyed.url}/v1/", key_env = "LAB_KEY", temperature = 0.5 }}
        models.laptop = {{ model = "openai:small", base_url = "{keyless.url}/v1" }}
    """)
    with Runtime():
        answers = [llm("Hi", model=model) for model in (Model("lab", effort="low"), "laptop", None)]
    assert answers == ["keyed", "keyless", "usual"]
    assert (keyed.requests[0]["temperature"], keyed.requests[0]["reasoning_effort"]) == (0.5, "low")
    sent = [mock.requests[0].headers for mock in (keyed, keyless, usual)]
    assert [(headers.get("authorization"), headers.get("openai-organization")) for headers in sent] == [
        ("Bearer another-key", None),
        (None, None),
        (f"Bearer {KEY}", "org"),
    ]
    assert not any(b"another-key" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "outage", [Error(401), Error(402), Error(404), Error(503), Error(429), Answer("half of it", break_off=True)]
)
def test_a_fallback_takes_over_and_the_run_says_so_even_on_replay(serve, outage):
    mock = serve(lambda request: outage if request["model"] == "mock" else "spare")
    model = Model("openai:mock", temperature=1, fallback=Model("openai:spare", temperature=0))
    for _ in range(2):
        with Runtime(run_id="r", model=model) as run:
            assert [llm("One"), llm("Two")] == ["spare", "spare"]
        (warning,) = run.warnings
        assert "openai:spare answered in place of openai:mock" in warning
    # The model that is down is tried for the first call only.
    assert [(r["model"], r["temperature"]) for r in mock.requests if r.prompt == "Two"] == [("spare", 0)]


def test_a_fallback_takes_over_from_a_missing_key_but_not_from_a_rejected_request(serve, monkeypatch):
    mock = serve(["spare", Error(400, "Odd input")])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    answer, run = ask(Model("anthropic:mock", fallback="openai:spare"))
    assert (answer, "ANTHROPIC_API_KEY" in run.warnings[0]) == ("spare", True)
    with pytest.raises(ModelError, match="Odd input"):
        ask(Model("openai:mock", fallback="openai:spare"))
    assert len(mock.requests) == 2


def test_models_that_name_each_other_are_each_tried_once(serve, configure):
    mock = serve(lambda request: Error(402))
    configure('models.a = { model = "openai:a", fallback = "b" }\nmodels.b = { model = "openai:b", fallback = "a" }')
    with pytest.raises(ProviderUnavailable, match=r"openai:a.*fallback.*openai:b"):
        ask("a")
    assert [request["model"] for request in mock.requests] == ["a", "b"]


def test_workflow_code_cannot_name_a_file_as_a_fallback(serve, tmp_path):
    serve([])
    with pytest.raises(ModelError, match="only be chosen in the run's settings"):
        ask(Model("openai:mock", fallback=f"local:{tmp_path}/model.gguf"))


def test_a_price_in_the_settings_lets_max_cost_work(serve, configure):
    serve([Answer("ok", input_tokens=1000, cached_tokens=600, output_tokens=100)])
    with pytest.raises(Refused, match="input_price"):
        ask(None, max_cost=1)
    configure('[models."openai:mock"]\ninput_price = 2\ncached_input_price = 0.5\noutput_price = 10')
    assert ask(None, max_cost=1)[1].usage.cost == pytest.approx((400 * 2 + 600 * 0.5 + 100 * 10) / 1e6)


def test_a_setting_that_the_server_rejects_is_left_out_with_a_warning(serve):
    serve(lambda request: Error(400, "Unknown parameter: reasoning_effort") if "reasoning_effort" in request else "ok")
    answer, run = ask(Model("openai:mock", effort="high"))
    assert (answer, run.warnings) == ("ok", ["openai:mock does not take the effort that was set, so it was left out."])


def test_a_scripted_model_answers_for_a_model_with_settings():
    with scripted(["a", "b"]):
        assert [llm("Hi", model=Model("unknown", temperature=0, fallback="other")), llm("Hi")] == ["a", "b"]


def test_a_model_is_a_value():
    model = Model("openai:a", temperature=1, fallback=Model("openai:b", effort="low"))
    assert model == Model(str(model)) == Model("openai:a", fallback=model.fallback, temperature=1.0)
    assert pickle.loads(pickle.dumps(model)).fallback.effort == "low"
    assert repr(model) == "Model('openai:a', temperature=1.0, fallback=Model('openai:b', effort='low'))"
    with pytest.raises(AttributeError):
        model.temperature = 0


@pytest.mark.parametrize(
    "settings",
    [{"temperature": "hot"}, {"temperature": float("nan")}, {"effort": "hard"}, {"max_output": 0}, {"fallback": 5}],
)
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(Refused, match=next(iter(settings))):
        Model("openai:mock", **settings)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('model = "openai:a", base_ulr = "x"', "Did you mean 'base_url'"),
        ('model = "gpt"', "provider"),
        (f'model = "openai:a", key_env = "{KEY}"', "not the key itself"),
        ('model = "openai:a", key_env = "UNSET_KEY"', "Set UNSET_KEY"),
        ('model = "openai:a", base_url = "localhost:1"', "base_url in config.toml"),
        ('model = "openai:a", input_price = 1', "both"),
        ('model = "openai:a", input_price = -1, output_price = 1', "input_price"),
        ('model = "openai:a", temperature = "0"', r"\[models.mine\].*temperature"),
        ('model = "openai:a", fallback = "mien"', "'mien' is not a model.*mine"),
    ],
)
def test_a_bad_table_is_refused_before_a_run_starts(serve, configure, table, words):
    serve([])
    configure(f"models.mine = {{ {table} }}")
    with pytest.raises(Refused, match=words) as refusal, Runtime(model="mine"):
        pass
    assert KEY not in str(refusal.value)
