"""A loopback mock of OpenAI's Chat Completions, Anthropic's Messages and Ollama's own API.

    with MockProvider(["first reply", call("read_file", path="a.txt"), Error(429, retry_after=0), "done"]) as mock:
        subprocess.run([...], env={**os.environ, **mock.env})      # or monkeypatch.setenv, for each item
    mock.prompts     # the text of each request's last message
    mock.requests    # each body: a dict with .prompt .system .transcript .tools .results .headers .path

`mock.env` points `openai:`, `anthropic:` and `ollama:` at the mock, and selects the model `openai:mock`.

`replies` is a list, taken in order, or a function of the request, called on many threads at once (it may block).
A reply is a str, an `Answer`, a `call(...)`, an `Error` or a `Raw`. A request past the end of the list, or a function
that raises, gets HTTP 400. So does a request that the real service would refuse, such as a tool call with no result;
that takes no reply. The reasons for all three are in `mock.refusals`. A wrong key gets HTTP 401.
`mock.wait_for(n)` blocks until n requests have come, and `mock.peak` is the most that were open at once.
`mock.shown` is what Ollama's /api/show says of the model.
"""

import contextlib
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-canary-" + "7Qw3Zx9Lm2Vb8Nk4Rt6Y"
FOREVER = 3600


@dataclass(frozen=True)
class Call:
    """A tool call. A str as `arguments` is sent as it is, and an `id` of None gets a fresh one."""

    name: str
    arguments: object = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Answer:
    """A reply in the protocol of whoever asks. Every wait ends when the mock closes."""

    text: str = ""
    calls: tuple | list = ()
    reasoning: str = ""
    cut_off: bool = False  # at the output limit
    delay: float = 0  # seconds before the first byte
    stall: float = 0  # seconds of silence halfway
    break_off: bool = False  # the connection drops halfway
    plain: bool = False  # one JSON body, even if a stream was asked for
    input_tokens: int | None = None  # cached ones included; by default a quarter of the prompt's characters
    output_tokens: int | None = None
    cached_tokens: int = 0
    logprobs: dict | None = None  # token -> log probability, for the first token


@dataclass(frozen=True)
class Error:
    """An HTTP error. `code` is OpenAI's error code, and Anthropic's error type."""

    status: int
    message: str = "The mock was told to fail."
    code: str | None = None
    retry_after: object = None
    delay: float = 0


@dataclass(frozen=True)
class Raw:
    """Exactly these server-sent events (dicts, or str such as "[DONE]"), or else this body (JSON, or str).

    A function among the events is called there, and may block.
    """

    chunks: tuple | list | None = None
    body: object = None
    status: int = 200
    content_type: str = "application/json"


def call(tool, /, **arguments):
    """An answer that makes one tool call."""
    return Answer(calls=[Call(tool, arguments)])


class Request(dict):
    """A request's body, with views that read the same in both protocols."""

    def __init__(self, body, path, headers):
        super().__init__(body)
        self.path = path
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.anthropic = path.partition("?")[0].endswith("/messages")
        self.ollama = path.startswith("/ollama/")

    @property
    def prompt(self):
        return _text(self["messages"][-1].get("content")) if self.get("messages") else ""

    @property
    def system(self):
        return _text(self.get("system") or [_text(m["content"]) for m in self["messages"] if m["role"] == "system"])

    @property
    def transcript(self):
        """The text of every message."""
        return _text([_text(self.get("system")), *(_text(m.get("content")) for m in self["messages"])])

    @property
    def tools(self):
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.get("tools", [])]

    @property
    def results(self):
        """The text of each tool result so far."""
        if self.anthropic:
            return [_text(b.get("content")) for m in self["messages"] for b in _blocks(m, "tool_result")]
        return [_text(m["content"]) for m in self["messages"] if m["role"] == "tool"]


class MockProvider:
    def __init__(self, replies, *, key=KEY):
        self.key = key
        self.requests = []
        self.refusals = []
        self.peak = 0
        self.shown = {"model_info": {"general.architecture": "llama", "llama.context_length": 4096}}
        self._replies = replies if callable(replies) else iter(replies)
        self._open = 0
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "OPENPROGRAM_MODEL": "openai:mock",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": key,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": key,
            "OLLAMA_HOST": f"{self.url}/ollama",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]

    def wait_for(self, count, timeout=60):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.requests) >= count, timeout), f"only got {self.prompts}"

    @contextlib.contextmanager
    def _serving(self, request):
        with self._changed:
            self.requests.append(request)
            self._open += 1
            self.peak = max(self.peak, self._open)
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._open -= 1

    def _reply_to(self, request):
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if key != self.key and not request.ollama:
            return Error(401, f"Incorrect API key provided: {key}", "invalid_api_key")
        try:
            (_check_messages if request.anthropic else _check_ollama if request.ollama else _check_chat)(request)
            if callable(self._replies):
                reply = self._replies(request)
            else:
                with self._changed:
                    reply = next(self._replies, None)
            _require(reply is not None, f"the mock has no reply for {request.prompt[:200]!r}")
        except Exception as error:
            self.refusals.append(f"{type(error).__name__}: {error}")
            return Error(400, self.refusals[-1])
        if isinstance(reply, Call):
            return Answer(calls=[reply])
        return Answer(reply) if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        mock = self.server.mock
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length or mock._closed.is_set():
            self.close_connection = True
            return
        request = Request(json.loads(body), self.path, self.headers)
        request.connection = self.connection
        if self.path == "/ollama/api/show":
            self._send(200, mock.shown)
            return
        with mock._serving(request):
            reply = mock._reply_to(request)
            mock._closed.wait(getattr(reply, "delay", 0))
        if isinstance(reply, Error):
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            self._send(reply.status, _error_body(reply, request), headers=headers)
        elif isinstance(reply, Raw) and reply.chunks is None:
            self._send(reply.status, reply.body, reply.content_type)
        elif isinstance(reply, Raw):
            self._stream(reply.chunks, Answer())
        elif request.ollama:
            self._send(200, _ollama_lines(request, reply), "application/x-ndjson")
        else:
            ids = [f"call_{next(mock._ids)}" if c.id is None else c.id for c in reply.calls]
            whole, events = (_message if request.anthropic else _completion)(request, reply, ids)
            if request.get("stream") and not reply.plain:
                self._stream(events, reply)
            else:
                self._send(200, whole)

    def _send(self, status, body, content_type="application/json", headers=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._start(status, {"Content-Type": content_type, "Content-Length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, events, reply):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        half = len(events) // 2
        self._chunk(events[:half])
        self.server.mock._closed.wait(reply.stall)
        if reply.break_off:
            self.close_connection = True
            return
        self._chunk(events[half:])
        self.wfile.write(b"0\r\n\r\n")

    def _chunk(self, events):
        for is_wait, group in itertools.groupby(events, callable):
            if is_wait:
                for wait in group:
                    wait()
            else:
                data = "".join(map(_event, group)).encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _error_body(error, request):
    if request.ollama:
        return {"error": error.message}
    kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
    kind = kinds.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    if request.anthropic:
        return {"type": "error", "error": {"type": error.code or kind, "message": error.message}}
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _counts(request, answer):
    sent = len(request.transcript) // 4 + 1 if answer.input_tokens is None else answer.input_tokens
    return sent, len(answer.text) // 4 + 1 if answer.output_tokens is None else answer.output_tokens


def _completion(request, answer, ids):
    """The answer as one Chat Completions body, and as chunks."""
    sent, received = _counts(request, answer)
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    usage["prompt_tokens_details"] = {"cached_tokens": answer.cached_tokens}
    finish = "length" if answer.cut_off else "tool_calls" if answer.calls else "stop"
    message = {"role": "assistant", "content": answer.text or None}
    deltas = [{"role": "assistant", "content": ""}]
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
        deltas.append({"reasoning_content": answer.reasoning})
    deltas += [{"content": half} for half in _halves(answer.text)]
    for index, (id_, call) in enumerate(zip(ids, answer.calls, strict=True)):
        head = {"id": id_, "type": "function"}
        function = {"name": call.name, "arguments": _arguments(call)}
        message.setdefault("tool_calls", []).append({**head, "function": function})
        deltas.append({"tool_calls": [{"index": index, **head, "function": {**function, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": h}}]} for h in _halves(_arguments(call))]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    whole = {"index": 0, "message": message, "finish_reason": finish}
    if answer.logprobs and request.get("logprobs"):
        top = [{"token": token, "logprob": logprob} for token, logprob in answer.logprobs.items()]
        whole["logprobs"] = choices[1]["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 0, "model": request["model"]}
    chunks = [{**head, "choices": [choice]} for choice in choices]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({**head, "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": [whole], "usage": usage}, [*chunks, "[DONE]"]


def _message(request, answer, ids):
    """The answer as one Messages body, and as events."""
    sent, received = _counts(request, answer)
    usage = {"input_tokens": sent - answer.cached_tokens, "cache_read_input_tokens": answer.cached_tokens}
    parts = []  # the whole block, how it starts, its deltas
    if answer.reasoning:
        block = {"type": "thinking", "thinking": answer.reasoning, "signature": f"signed:{answer.reasoning}"}
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(answer.reasoning)]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        parts.append((block, {"thinking": "", "signature": ""}, deltas))
    if answer.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(answer.text)]
        parts.append(({"type": "text", "text": answer.text}, {"text": ""}, deltas))
    for id_, call in zip(ids, answer.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(_arguments(call))]
        parts.append(
            ({"type": "tool_use", "id": id_, "name": call.name, "input": call.arguments}, {"input": {}}, deltas)
        )
    stop = "max_tokens" if answer.cut_off else "tool_use" if answer.calls else "end_turn"
    head = {"id": "msg_mock", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    events = [{"type": "message_start", "message": {**head, "usage": {**usage, "output_tokens": 1}}}]
    for index, (block, empty, deltas) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": received}})
    whole = {**head, "content": [part[0] for part in parts], "stop_reason": stop}
    return {**whole, "usage": {**usage, "output_tokens": received}}, [*events, {"type": "message_stop"}]


def _ollama_lines(request, answer):
    sent, received = _counts(request, answer)
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in answer.calls]
    messages = [{"thinking": answer.reasoning}, *({"content": h} for h in _halves(answer.text)), {"tool_calls": calls}]
    lines = [{"message": {"role": "assistant", **message}, "done": False} for message in messages]
    end = {"done": True, "done_reason": "length" if answer.cut_off else "stop"}
    lines += [] if answer.break_off else [{**end, "prompt_eval_count": sent, "eval_count": received}]
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def _text(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        return content.get("text") or _text(content.get("content"))
    return content or ""


def _blocks(message, kind=None):
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if kind in (None, block["type"])]


def _require(condition, reason):
    if not condition:
        raise ValueError(reason)


def _check_common(request):
    _require(request.get("model") and request.get("messages"), "a model and a message are required")
    _require(request.get("tools") != [], "tools must not be an empty array")
    _require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
    _require(all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in request.tools), "invalid tool name")
    json.dumps(request, ensure_ascii=False).encode()  # the services refuse a lone surrogate


def _check_chat(request):
    _check_common(request)
    _require(request.path.endswith("/v1/chat/completions"), f"unknown path {request.path}")
    _require(request.get("stream") or "stream_options" not in request, "stream options need a stream")
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            _require(message.get("tool_call_id") in waiting, "a tool message must answer a preceding tool call")
            _require(isinstance(message["content"], str), "a tool message must be text")
            waiting.remove(message["tool_call_id"])
            continue
        _require(not waiting, f"tool calls with no result: {waiting}")
        _require(message.get("tool_calls") != [], "tool_calls must not be an empty array")
        calls = message.get("tool_calls", [])
        _require(calls or message.get("content") is not None, "a message needs content")
        waiting = [call["id"] for call in calls]
        _require(all(waiting) and len(set(waiting)) == len(waiting), "tool call ids must be unique and not blank")
        for function in (call["function"] for call in calls):
            _require(re.fullmatch(r"[\w-]+", function["name"], re.ASCII), "invalid name in a tool call")
            _require(isinstance(json.loads(function["arguments"]), dict), "arguments must be a JSON object")
    _require(not waiting, f"tool calls with no result: {waiting}")
    if form := request.get("response_format", {}).get("json_schema"):
        _require(form["schema"].get("type") == "object", "the schema must be of type object")
        if form.get("strict"):
            _check_strict(form["schema"], all_required=True)


def _check_ollama(request):
    _check_common(request)
    _require(request.path == "/ollama/api/chat", f"unknown path {request.path}")
    calls = [call for message in request["messages"] for call in message.get("tool_calls", [])]
    _require(all(isinstance(call["function"]["arguments"], dict) for call in calls), "arguments must be an object")


def _check_messages(request):
    _check_common(request)
    _require(request.get("max_tokens", 0) > 0, "max_tokens is required")
    _require("temperature" not in request, "temperature is not supported")
    _require(request["messages"][0]["role"] == request["messages"][-1]["role"] == "user", "a user begins and ends")
    _require(json.dumps(request).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control")
    waiting, used = [], []
    for message in request["messages"]:
        _require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        _require(_blocks(message), "a message needs content")
        _require(all(block["text"].strip() for block in _blocks(message, "text")), "text blocks must not be blank")
        answered = [block["tool_use_id"] for block in _blocks(message, "tool_result")]
        _require(sorted(answered) == sorted(waiting), f"tool_use ids {waiting} got the tool_result ids {answered}")
        _require(_blocks(message)[: len(answered)] == _blocks(message, "tool_result"), "tool results must come first")
        for block in _blocks(message, "tool_result"):
            _require(block.get("content") or not block.get("is_error"), "an error result needs content")
        for block in _blocks(message, "thinking"):
            _require(block["signature"] == f"signed:{block['thinking']}", "a thinking block was changed")
        calls = _blocks(message, "tool_use")
        _require(all(isinstance(block["input"], dict) for block in calls), "tool_use.input must be an object")
        _require(all(block["name"] for block in calls), "tool_use.name must not be blank")
        waiting = [block["id"] for block in calls]
        used += waiting
    _require(all(re.fullmatch(r"[\w-]+", id_, re.ASCII) for id_ in used), "invalid tool_use id")
    _require(len(set(used)) == len(used), "tool_use ids must be unique")
    if form := request.get("output_config", {}).get("format"):
        _check_strict(form["schema"], all_required=False)


def _check_strict(schema, all_required):
    if schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        optional = set(schema.get("properties", {})) - set(schema.get("required", []))
        _require(not (all_required and optional), f"every property must be required: {optional}")
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    for child in [*children, *([schema["items"]] if "items" in schema else [])]:
        _check_strict(child, all_required)
