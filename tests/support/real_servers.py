"""Real `llama-server` and `ollama` on free loopback ports, serving one GGUF file. Neither can call out.

SmolLM2's own chat template has no tools, so each server gets one that does.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import httpx2
import pytest

CONTEXT_TOKENS = 1024
_OLLAMA_TEMPLATE = """{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ .Function }}
{{ end }}<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


_JINJA_TEMPLATE = """{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", \
"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def program(name):
    """Its path. A missing program fails in CI, and skips elsewhere."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def _running(command, variables, folder, ready_url):
    """Yields the server's environment. Its proxy is a port that is held here and takes no connection."""
    with socket.socket() as nowhere, (folder / "server.log").open("w") as log:
        nowhere.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, **variables}
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + 120
            while not _answers(ready_url):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "server.log").read_text()
                time.sleep(0.2)
            yield env
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _answers(url):
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


@contextlib.contextmanager
def llama_server(file, folder):
    """Yields its base URL."""
    port = _free_port()
    command = [program("llama-server"), "--model", file, "--offline", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1", "--threads", "1", "--no-warmup"]
    (folder / "template.jinja").write_text(_JINJA_TEMPLATE)
    command += ["--jinja", "--chat-template-file", folder / "template.jinja"]
    with _running(command, {}, folder, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def ollama(file, folder):
    """Yields its address. The file is the model `smol`."""
    host = f"127.0.0.1:{_free_port()}"
    variables = {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    modelfile = folder / "Modelfile"
    modelfile.write_text(
        f'FROM {file}\nTEMPLATE """{_OLLAMA_TEMPLATE}"""\nPARAMETER num_thread 1\nPARAMETER num_ctx {CONTEXT_TOKENS}'
    )
    with _running([program("ollama"), "serve"], variables, folder, f"http://{host}/api/version") as env:
        subprocess.run([program("ollama"), "create", "smol", "-f", modelfile], env=env, check=True, capture_output=True)
        yield host
