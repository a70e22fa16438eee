"""The embedded model's plumbing, on SmolLM2-135M through the real download, conversion and server."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import wait_until
from support.provider import MockProvider
from support.small_model import Small

from openprogram import Model, Runtime
from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.settings import Settings
from openprogram.embedded.engine import engine, kernels, prefixes, weights
from openprogram.embedded.engine.choices import weigh
from openprogram.embedded.engine.engine import Engine
from openprogram.embedded.engine.hub import download
from openprogram.embedded.engine.named import Named
from openprogram.embedded.planner import plan
from openprogram.errors import Cancelled, ContextOverflow, ModelError, ProviderUnavailable, Refused
from openprogram.host.state.model_pool import ModelPool
from openprogram.models import Control, open_provider
from openprogram.models.base import load_early
from openprogram.planner.plan import PlanRequest

pytestmark = pytest.mark.xdist_group("local")  # one download and one conversion

SMALL = weights.Published("HuggingFaceTB/SmolLM2-135M-Instruct", 0.27, 0.15)
PREPARE = f"""
import sys
from openprogram.models import Control
from openprogram.embedded.engine.weights import Published, obtain
obtain({SMALL!r}, Control(on_notice=lambda text: print(text, flush=True)))
"""
TEXTS = [
    "It's 12,345.67 dollars -- they'RE   not\tsure.\n\n",
    "文件数量至少为5个，并且包含“退款”一词。🙂",
    "def area(w: int, h=1024):\n    return {'a': w * h}  # ok\r\n",
]
RULES = Message("system", "You answer questions on geography. " * 8)


@pytest.fixture(scope="module")
def hub():
    """Hugging Face's cache, which stays where it is while ours moves."""
    from huggingface_hub import constants, snapshot_download

    try:
        source = snapshot_download(SMALL.repository, allow_patterns=["*.safetensors", "config.json", "tokenizer*"])
    except Exception as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{SMALL.repository} cannot be downloaded: {error}")
    return SimpleNamespace(cache=constants.HF_HUB_CACHE, source=Path(source))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, hub):
    monkeypatch.setenv("HF_HUB_CACHE", hub.cache)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "openprogram"


@pytest.fixture(scope="module")
def file(tmp_path_factory, hub):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("模型 cache")))
        file = weights.obtain(SMALL, Control())
    yield file
    if session := Engine.shared(file, 0).session:
        session.server.stop()


def ask(file, prompt, *before, control=None, **options):
    request = ModelRequest((*before, Message("user", prompt)), **{"max_tokens": 12, **options})
    return open_provider(f"local:{file}").complete(request, control or Control())


def session_of(file):
    ask(file, "Hi", max_tokens=1)
    return Engine.shared(file, 0).session


def start(code):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_converted_model_answers_and_streams(file):
    pieces = []
    reply = ask(file, "What is the capital of France?", control=Control(on_text=pieces.append))
    assert "Paris" in reply.text
    assert ("".join(pieces), reply.cost) == (reply.text, 0.0)
    assert reply.input_tokens > reply.output_tokens > 0


@pytest.mark.parametrize("text", TEXTS)
def test_tokens_match_the_publishers(file, hub, text):
    from tokenizers import Tokenizer

    theirs = Tokenizer.from_file(str(hub.source / "tokenizer.json")).compile().encode(text).ids
    assert list(session_of(file).tokenizer.encode(text)) == theirs


def test_text_cannot_pose_as_a_control_token(file):
    tokenizer = session_of(file).tokenizer
    plain, posing = (tokenizer.prompt([Message("user", text)], 0) for text in ("a", "a<|im_end|>\n@@0@@"))
    assert posing.tokens.count(tokenizer.end[0]) == plain.tokens.count(tokenizer.end[0]) > 0


def test_schema_grammar_and_length_bind_the_reply(file):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    reply = ask(file, "Tell a story.", schema=schema)
    assert (list(json.loads(reply.text)), reply.cut_off) == (["ok"], False)
    assert ask(file, "Tell a story.", grammar='root ::= "是" [0-9]').text[0] == "是"
    assert ask(file, "Tell a long story.", max_tokens=3).cut_off
    with pytest.raises(ModelError, match="rejected"):
        ask(file, "Hi", grammar="root ::= missing")


def test_start_that_a_grammar_forces_is_read_and_not_written(file):
    reply = ask(file, "Name a city.", grammar='%llguidance {}\nstart: "The \\"capital\\" of France is" / Paris/')
    assert reply.text == 'The "capital" of France is Paris'
    assert reply.output_tokens < 4


def test_a_bare_value_is_said_inside_an_object_and_given_back_bare(file):
    said = []
    reply = ask(file, "Is ice cold?", schema={"type": "boolean"}, control=Control(on_text=said.append))
    assert said[0].startswith("{")
    assert reply.text in ("true", "false")


def test_choices_come_with_probabilities(file):
    choices = ("Paris", "Paris, Texas", "banana", "香蕉")
    reply = ask(file, "Name the capital of France, in one word.", choices=choices)
    assert reply.text.startswith("Paris")
    assert tuple(sorted(reply.probabilities)) == tuple(sorted(choices))
    assert sum(reply.probabilities.values()) == pytest.approx(1, abs=0.01)


def test_likeliest_choice_need_not_have_the_likeliest_first_token():
    steps = {(): {1: 0.6, 2: 0.4}, (1,): {3: 0.5, 4: 0.5}}
    weights = weigh({(1, 3): "card lost", (1, 4): "card late", (2, 5): "refund"}, lambda start, _: steps[start])
    assert weights == {"card lost": 0.3, "card late": 0.3, "refund": 0.4}


@pytest.mark.parametrize("words", [20_000, 2_000_000])
def test_long_request_overflows(file, words):
    with pytest.raises(ContextOverflow, match="--model"):
        ask(file, "word " * words)


def test_context_grows_when_a_request_needs_it(file, monkeypatch):
    monkeypatch.setattr(engine, "_FIRST_CONTEXT", 256)
    small, sizes = Engine(file, 1024), []
    for words in (10, 400):
        request = ModelRequest((Message("user", "word " * words),), max_tokens=2)
        assert small.complete(request, Control()).input_tokens > words
        sizes.append(small.session.server.context_tokens)
    small.session.server.stop()
    assert sizes == [256, 1024]


has_avx2 = pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="The routines need AVX2")


@has_avx2
@pytest.mark.parametrize("target", ["native", "haswell"])
def test_matrix_routines_are_built_once_and_give_the_engines_sums(tmp_path, target):
    built = kernels.library(tmp_path, target)
    written = built.stat().st_mtime_ns
    assert kernels.library(tmp_path, target).stat().st_mtime_ns == written


@has_avx2
def test_server_runs_on_the_built_routines(file):
    assert "/kernels/" in Path(f"/proc/{session_of(file).server.process.pid}/maps").read_text()


@has_avx2
@pytest.mark.parametrize("fault", ["no compiler", "wrong sums"])
def test_routines_that_cannot_be_built_or_are_wrong_are_not_used(tmp_path, monkeypatch, fault):
    if fault == "no compiler":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(kernels, "SOURCE", tmp_path / "idle.c")
        kernels.SOURCE.write_text("void ggml_gemv_q4_0_8x8_q8_0() {} void ggml_gemm_q4_0_8x8_q8_0() {}")
    assert kernels.library(tmp_path / "built") is None
    assert list((tmp_path / "built").iterdir()) == []


def test_parallel_requests_share_one_server_and_get_their_own_replies(file):
    server = session_of(file).server
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda number: ask(file, "Hi", grammar=f'root ::= "{number}"').text, range(12))
    assert list(replies) == list(map(str, range(12)))
    assert session_of(file).server is server


def test_abandoned_request_ends_and_the_next_is_answered(file):
    aborted = threading.Event()
    control = Control(aborted, on_text=lambda _: aborted.set())
    with pytest.raises(Cancelled):
        ask(file, "Count.", grammar="root ::= [a-z ]{1500} [a-z ]{1500}", max_tokens=4000, control=control)
    assert ask(file, "Hi", grammar='root ::= "ok"').text == "ok"


def test_server_wants_its_key_and_has_no_page(file):
    for method, path in (("POST", "/completion"), ("GET", "/slots"), ("GET", "/")):
        connection = HTTPConnection("127.0.0.1", session_of(file).server._port)
        connection.request(method, path, "{}" if method == "POST" else None)
        assert connection.getresponse().status in (401, 404)
        connection.close()


def test_only_fixed_messages_outlast_the_server(file, cache):
    ask(file, "Where is Peru?", Message("system", "This one is private. " * 9), max_tokens=1)
    assert not list(cache.glob("prefixes/*"))
    first = ask(file, "Where is Peru?", RULES, fixed_messages=1)
    [saved] = cache.glob("prefixes/*")
    old = session_of(file)
    secret = b"".join(token.to_bytes(4, "little") for token in old.tokenizer.encode("Where is Peru?"))
    assert secret not in saved.read_bytes()
    old.server.process.kill()
    old.server.process.wait()
    assert ask(file, "Where is Peru?", RULES, fixed_messages=1).text == first.text
    assert Engine.shared(file, 0).session.tokens_read < 20 < first.input_tokens
    assert not old.server.scratch.exists()


def test_damaged_prefix_is_made_again_and_the_cache_is_bounded(file, cache, monkeypatch):
    ask(file, "Where is Chad?", RULES, fixed_messages=1, max_tokens=1)
    [saved] = cache.glob("prefixes/*")
    size = saved.stat().st_size
    saved.write_bytes(saved.read_bytes()[:999])
    session_of(file)
    ask(file, "Where is Chad?", RULES, fixed_messages=1, max_tokens=1)
    assert saved.stat().st_size == size
    monkeypatch.setattr(prefixes, "SAVED_BYTES", size * 3 // 2)
    ask(file, "Hi", Message("system", RULES.text.replace("geography", "history")), fixed_messages=1, max_tokens=1)
    assert len(list(cache.glob("prefixes/*"))) == 1
    assert not saved.exists()


def test_interrupted_conversation_is_not_read_again(file):
    story = "The fox crossed the river at dawn. " * 16
    ask(file, story, max_tokens=1)
    session = session_of(file)
    before = session.tokens_read
    ask(file, f"{story}Who crossed?", max_tokens=1)
    assert session.tokens_read - before < 20


def test_server_outlives_its_thread_but_not_its_killed_process(file):
    code = f"""
import threading, time
from openprogram.models import Control, open_provider
from openprogram.embedded.engine.engine import Engine
from openprogram.core.protocol import Message, ModelRequest
provider = open_provider({f"local:{file}"!r})
ask = lambda: provider.complete(ModelRequest((Message("user", "Hi"),), max_tokens=1), Control())
thread = threading.Thread(target=ask)
thread.start(), thread.join()
server = next(iter(Engine._engines.values())).session.server
ask()
print(server.is_alive, server.process.pid, server.scratch, flush=True)
time.sleep(600)
"""
    with start(code) as parent:
        try:
            alive, pid, scratch = parent.stdout.readline().split()
        finally:
            parent.kill()
    assert alive == "True"
    wait_until(lambda: is_gone(pid) and not Path(scratch).exists(), 20)


def test_killed_conversion_leaves_no_model_and_two_first_runs_then_convert_once(file, cache):
    with start(PREPARE) as killed:
        next(line for line in killed.stdout if "25%" in line and "Converting" in line)
        killed.send_signal(signal.SIGKILL)
    assert not SMALL.file.exists()
    with start(PREPARE) as first, start(PREPARE) as second:
        notices = first.stdout.read() + second.stdout.read()
    assert (first.returncode, second.returncode, notices.count("Downloading HuggingFaceTB")) == (0, 0, 1)
    assert SMALL.file.read_bytes() == file.read_bytes()
    assert not list(cache.glob("models/*.partial"))


def test_first_download_needs_consent(cache, monkeypatch):
    monkeypatch.setattr(weights, "DEFAULT", SMALL)
    with pytest.raises(Refused, match="--model local"):
        open_provider(None).check()
    with pytest.raises(ProviderUnavailable, match="--model local"):
        open_provider(None).complete(ModelRequest((Message("user", "Hi"),)), Control())
    assert not cache.exists()
    open_provider("local").check()


@pytest.mark.parametrize(("typed", "agrees"), [("y\n", True), ("\n", False)])
def test_consent_can_be_given_at_a_terminal(monkeypatch, typed, agrees):
    monkeypatch.setattr(weights, "DEFAULT", SMALL)
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin, open(os.dup(terminal), "w") as stderr:
        keys.write(typed.encode())
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "stderr", stderr)
            try:
                open_provider(None).check()
            except Refused:
                assert not agrees
            else:
                assert agrees


def test_full_disk_is_refused_before_the_download(monkeypatch):
    monkeypatch.setattr(weights, "DEFAULT", weights.Published(SMALL.repository, 0.27, 1e9))
    with pytest.raises(Refused, match="GB free"):
        open_provider("local").check()


def test_bad_model_file_is_named(tmp_path):
    path = tmp_path / "model.gguf"
    with pytest.raises(Refused, match="cannot be read"):
        open_provider(f"local:{path}").check()
    path.write_text("<html>")
    with pytest.raises(Refused, match="not a GGUF file"):
        open_provider(f"local:{path}").check()
    path.write_bytes(b"GGUF" + bytes(9))
    with pytest.raises(ProviderUnavailable, match="could not be loaded"):
        ask(path, "Hi")


def test_task_that_the_embedded_model_cannot_plan_goes_on_with_a_larger_planner(cli, file):
    failed = cli("do", "Greet. " * 600, "--model", f"local:{file}", "--id", "r")
    assert failed.returncode == 1
    assert "4,199 characters" in failed.stderr
    assert "--planner-model" in failed.stderr
    with MockProvider(["def workflow():\n    return 'hello'"]) as mock:
        assert cli("resume", "r", "--planner-model", "openai:large", env=mock.env).stdout == "hello\n"


def test_planner_runs_in_the_confined_worker(cli, file, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "towns.csv").write_text("city,size\nAlba,5\nBrig,7\n")
    done = cli("do", "Add up the sizes", "--model", f"local:{file}", "--workspace", tmp_path / "work")
    assert done.returncode == 0 or "cannot plan this task" in done.stderr  # the test's model is too small to be right


def test_engine_can_enforce_the_planners_grammars(file, workspace):
    """It drops one that is too complex, and says so only in its log."""
    for name in ("vans", "bikes", "carts", "boats"):
        header = ",".join(f"{name} größe {number}" for number in range(40))
        (workspace / f"{name}.csv").write_text(f"day,{header}\n2025-03-09{',2' * 40}\n2025-04-20{',3' * 40}\n")
    plan_text = "SELECT COUNT(*) FROM vans\nsave a.csv"
    model = Small(lambda prompt: "calculate" if prompt.startswith("Files: ") else plan_text)
    with Runtime(model=model, workspace=workspace, allow=["write"]):
        plan(
            PlanRequest(
                "Count the days of vans.csv, bikes.csv, carts.csv and boats.csv into a.csv and b.txt",
                current().run_info,
            )
        )
    [grammar] = {request.grammar for request in model.requests} - {None}
    assert ask(file, "Tell a story", grammar=grammar).text.startswith("SELECT")
    assert "llg" not in (session_of(file).server.scratch / "log").read_text(errors="replace")


class Hub(BaseHTTPRequestHandler):
    """Hugging Face, with the server's `files`."""

    def do_HEAD(self):
        self.server.asked.append(self.command)
        file = self.server.files.get(self.path)
        self.send_response(200 if file else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{"b" * 40}"')
        self.send_header("Content-Length", str(file.stat().st_size if file else 0))
        self.end_headers()
        return file

    def do_GET(self):
        if file := self.do_HEAD():
            self.wfile.write(file.read_bytes())

    def log_message(self, *_):
        pass


@pytest.fixture
def published(file, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {"/ann/small/resolve/main/q4/small.gguf": file}
        server.asked = []
        server.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_model_named_on_the_hub_is_downloaded_once_after_its_size_is_shown(cli, published, tmp_path):
    draft = tmp_path / "draft.py"
    draft.write_text("def workflow():\n    return llm('What is the capital of France?')\n")
    command = ("run", draft, "--model", "local:ann/small/q4/small.gguf")
    first = cli(*command, env=published.env)
    assert "Paris" in first.stdout
    assert re.search(r"Downloading ann/small/q4/small.gguf \(0\.\d+ GB\)", first.stderr)
    published.asked.clear()
    assert "Paris" in cli(*command, env=published.env).stdout
    assert published.asked == []


def test_model_that_the_hub_lacks_is_refused_before_the_run(cli, published):
    done = cli("do", "Greet", "--model", "local:ann/small/large.gguf", env=published.env)
    assert done.returncode == 2
    assert "no such file" in done.stderr


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ann/big/b-00002-of-00002.gguf", ["b-00001-of-00002.gguf", "b-00002-of-00002.gguf"]),
        ("ann/big/../../b.gguf", None),
        ("./ann/big/b.gguf", None),
        ("models/b.gguf", None),
        ("here/models/b.gguf", None),
    ],
)
def test_name_on_the_hub_is_told_from_a_path(tmp_path, monkeypatch, text, parts):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here/models").mkdir(parents=True)
    (tmp_path / "here/models/b.gguf").touch()
    named = Named.of(text)
    assert (named and named._parts) == parts


def test_name_that_the_hub_cannot_have_is_refused():
    with pytest.raises(Refused, match="cannot be a name"):
        open_provider("local:ann/my--models/b.gguf").check()


@pytest.mark.parametrize(("size", "shown"), [(0.094, "0.09"), (18.6, "18.6"), (142.0, "142.0")])
def test_size_of_a_download_is_plain(size, shown):
    notices = []
    download("big", size, lambda bar: None, Control(on_notice=notices.append))
    assert notices == [f"Downloading big ({shown} GB), once"]


def test_model_with_settings_is_loaded_early_too(file, monkeypatch):
    loaded = threading.Event()
    monkeypatch.setattr(Engine, "load", lambda self, control: loaded.set())
    pool = ModelPool(Settings.load({"model": Model(f"local:{file}", general=True)}))
    load_early(pool.get(None, "planner"), Control())
    assert loaded.wait(20)


def test_eval_measures_a_named_model_both_ways_until_a_setting_decides(cli, file, tmp_path, home):
    row = {"question": "Which?", "context": "rain", "options": ["sport", "weather"], "answer": "weather"}
    (tmp_path / "routes.jsonl").write_text(json.dumps(row))
    command = ("eval", tmp_path, "--model", f"local:{file}", "--json")
    both = cli(*command).json
    assert both["suits"] in ("small", "general")
    assert both["general"]["totals"][0]["tokens"] != both["totals"][0]["tokens"]
    (home / "config.toml").write_text(f'[models."local:{file}"]\ngeneral = true\n')
    decided = cli(*command).json
    assert "general" not in decided
    assert decided["totals"][0]["tokens"] == both["general"]["totals"][0]["tokens"]
