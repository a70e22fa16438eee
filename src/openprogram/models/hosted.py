"""What all models behind an HTTP API share: the key, retries, errors, and the checks on a reply."""

import hashlib
import json
import math
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

from openprogram.core.protocol import ModelInfo, ModelRequest, Reply, ToolCall
from openprogram.errors import ContextOverflow, ModelError, ProviderUnavailable, Refused
from openprogram.models import prices, structured
from openprogram.models.base import Control
from openprogram.models.prices import Tokens
from openprogram.models.retry import Fault, Retries
from openprogram.models.stream import StallTimeouts, listen

STALL_VARIABLE = "OPENPROGRAM_STALL_TIMEOUT"
_SCHEMA_AT_FAULT = re.compile(r"invalid schema|recursi|too complex|format\.schema", re.IGNORECASE)
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,2}|\d{1,3}|\w{1,8}|[^\w\s]{1,16}")
_SHORTEST_REAL_KEY = 20  # a shorter one stands in for a key, and may be a word that a reply needs
_LOOPBACK = re.compile(r"http://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])([:/]|$)")
_SMALLEST_CUT_PROMPT = 3500  # tokens; no server's context is small enough to lose 40% of a shorter prompt


@dataclass(frozen=True)
class Service:
    """Where a family of models is served, and which variables say so."""

    family: str
    url: str
    url_variable: str
    key_variable: str | None
    context_tokens: int
    timeouts: StallTimeouts = field(default=StallTimeouts(progress=300, silence=60))


class Assembly(ABC):
    """A reply in the making. `declined` is why the model would not answer."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.on_text = on_text
        self.finished = False
        self.declined = ""
        self.tokens = Tokens()

    def take(self, event: dict[str, Any]) -> bool:
        try:
            return self.add(event)
        except (AttributeError, LookupError, TypeError, ValueError):
            self.finished = False
            raise Fault("passing", f"the reply is not in the protocol: {json.dumps(event)}") from None

    @abstractmethod
    def add(self, event: dict[str, Any]) -> bool:
        """Add an event, or a whole unstreamed body. True if the model produced something in it."""

    @abstractmethod
    def reply(self, request: ModelRequest) -> Reply:
        """What the model said, with the ids that the server gave."""


class HostedProvider(ABC):
    """A subclass gives the protocol: its SDK's client, a request's body, and the assembly of a reply."""

    path: ClassVar[str]
    assembly: ClassVar[type[Assembly]]
    optional: ClassVar[tuple[str, ...]]  # the parameters that a request can do without
    call_id: ClassVar[str] = r"[!-~]{1,200}"

    def __init__(self, service: Service, model: str) -> None:
        self.service = service
        self.model = model
        self.key = os.environ.get(service.key_variable, "").strip() if service.key_variable else ""
        context_tokens = number_variable("OPENPROGRAM_CONTEXT_TOKENS", least=1000) or service.context_tokens
        self.info = ModelInfo(f"{service.family}:{model}", int(context_tokens))
        stall = number_variable(STALL_VARIABLE, least=0.1)
        self._timeouts = StallTimeouts(stall, stall) if stall else service.timeouts
        self._retries = Retries(self._explain)
        self._rejected: set[str] = set()
        self._told_of_estimates = False
        self._client: Any = None
        self._lock = threading.Lock()

    @abstractmethod
    def connect(self, **options: Any) -> Any:
        """The SDK's client."""

    @abstractmethod
    def body(self, request: ModelRequest, without: Collection[str]) -> dict[str, Any]:
        """The request's JSON, less the `optional` parameters that are named."""

    def learn(self, said: str, body: dict[str, Any]) -> bool:
        """Whether a rejection taught something that makes the next `body` different."""
        return False

    def check(self) -> None:
        name, variable = self.info.name, self.service.key_variable
        if variable and not self.key:
            raise Refused(f"{name} needs a key. Set {variable} (to any word, if your server asks for none).")
        if not re.fullmatch(r"[ -~]*", self.key):
            raise Refused(f"{variable} holds a line break or a character that no key has. Copy the key again.")
        try:
            url = urlsplit(self.service.url)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise Refused(f"{self.service.url_variable} must be an address that begins with http:// or https://")

    def is_priced(self) -> bool:
        return self._cost(Tokens()) is not None

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        without = set(self._rejected)
        while True:
            body = self.body(request, without)
            try:
                return self._reply(request, self._exchange(body, control), control)
            except Fault as caught:
                fault = caught
            # OpenAI answers 403 to `logprobs` on some models.
            named = [name for name in self.optional if name in body and name in fault.said]
            if fault.cause == "request" and self.learn(fault.said, body):
                continue
            if not named or not (fault.cause == "request" or fault.said.startswith("HTTP 403")):
                raise self._error(fault)
            without.update(named)
            if not _SCHEMA_AT_FAULT.search(fault.said):
                self._rejected.update(named)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _exchange(self, body: dict[str, Any], control: Control) -> Assembly:
        import httpx2

        client = self._connected()
        # A file name that is not UTF-8 leaves lone surrogates in a str, which the services refuse.
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        options = {"follow_redirects": False, "headers": {"Content-Type": "application/json"}}

        def send() -> Any:
            # The SDKs' typed streams cannot tell a reply that broke off from a whole one, and skip a plain body.
            return client.post(self.path, content=content, cast_to=httpx2.Response, stream=True, options=options)

        def try_once() -> Assembly:
            assembly = self.assembly(control.on_text)
            listen(send, assembly, self._timeouts, control)
            return assembly

        return self._retries.run(try_once, control)

    def _connected(self) -> Any:
        import httpx2

        with self._lock:
            if self._client is None:
                options: dict[str, Any] = {"timeout": httpx2.Timeout(self._timeouts.progress + 1, connect=5)}
                if _LOOPBACK.match(self.service.url):  # HTTP_PROXY would send the request to the proxy's own machine
                    options["http_client"] = httpx2.Client(trust_env=False, limits=httpx2.Limits())
                try:
                    self.check()
                    self._client = self.connect(base_url=self.service.url, max_retries=0, **options)
                except (Refused, httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
                    raise ProviderUnavailable(f"{self.info.name} cannot be used: {self._safe(str(error))}") from None
            return self._client

    def _reply(self, request: ModelRequest, assembly: Assembly, control: Control) -> Reply:
        if assembly.declined:
            raise ModelError(f"{self.info.name} declined to answer: {self._safe(assembly.declined)}")
        reply, tokens = assembly.reply(request), assembly.tokens
        prompt = "\n".join(text for m in request.messages for text in (m.text, *(c.arguments for c in m.tool_calls)))
        warnings = [self._cut_warning()] if _was_cut(prompt, tokens.input) else []
        if not tokens.input and not tokens.output:
            written = reply.text + "".join(call.arguments for call in reply.tool_calls)
            tokens = Tokens(len(prompt) // 4 + 1, len(written) // 4 + 1)
            if not self._told_of_estimates:
                self._told_of_estimates = True
                control.on_notice(f"{self.info.name} gives no token counts, so they are estimated.")
        text = _whole_characters(structured.unboxed(request, reply.text))
        return replace(
            reply,
            text=text.replace(self.key, "[key]") if len(self.key) >= _SHORTEST_REAL_KEY else text,
            tool_calls=self._with_unique_ids(request, reply.tool_calls),
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cost=self._cost(tokens),
            warnings=tuple(warnings),
        )

    def _with_unique_ids(self, request: ModelRequest, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        taken = {call.id for message in request.messages for call in message.tool_calls}
        unique = []
        for call in calls:
            id_ = call.id
            while id_ in taken or not re.fullmatch(self.call_id, id_):
                # Nine letters and digits is the one form that every service accepts.
                id_ = hashlib.sha256(ascii((id_, len(taken), call)).encode()).hexdigest()[:9]
            taken.add(id_)
            unique.append(ToolCall(id_, _whole_characters(call.name), _whole_characters(call.arguments)))
        return tuple(unique)

    def _cost(self, tokens: Tokens) -> float | None:
        return prices.cost(self.service.family, self.model, self.service.url, tokens)

    def _cut_warning(self) -> str:
        setting = "OLLAMA_CONTEXT_LENGTH" if self.service.family == "ollama" else "context length"
        return (
            f"{self.info.name} counted far fewer tokens than it was sent, so the server seems to have truncated the "
            f"prompt and dropped part of it. Raise the server's {setting}, or send less."
        )

    def _error(self, fault: Fault) -> ModelError | ProviderUnavailable:
        problem, service = self._explain(fault), self.service
        if fault.cause == "overflow":
            return ContextOverflow(f"The request is too long for the model's context. {problem}")
        if fault.cause == "request":
            return ModelError(problem)
        if fault.cause == "quota":
            return ProviderUnavailable(f"The account has no quota left. {problem}. Add credit, then resume the run.")
        if fault.cause == "key":
            fix = service.key_variable or service.url_variable
            return ProviderUnavailable(f"The key was refused. {problem}. Check {fix}, then resume the run.")
        pull = f" (ollama pull {self.model})" if service.family == "ollama" else ""
        return ProviderUnavailable(f"{problem}. Check the model's name{pull} and {service.url_variable}.")

    def _explain(self, fault: Fault) -> str:
        host = urlsplit(self.service.url).netloc.rpartition("@")[2]
        hint = f" ({STALL_VARIABLE} sets the limit)" if fault.cause == "stall" else ""
        return f"{self.info.name} at {host}: {self._safe(fault.said).rstrip('.')}{hint}"

    def _safe(self, said: str) -> str:
        """A server's words as one short line, with no key and no terminal escape."""
        for form in (self.key, json.dumps(self.key)[1:-1], repr(self.key)[1:-1], quote(self.key, safe="")):
            if len(form) >= 8:
                said = said.replace(form, "[key]")
            elif form:
                said = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "[key]", said)
        line = " ".join("".join(char if char.isprintable() else " " for char in said[:5000]).split())
        return line if len(line) <= 500 else f"{line[:500]}…"


def number_variable(name: str, *, least: float) -> float | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= 1e9:
        raise Refused(f"{name} must be a number of at least {least}, not {text!r}")
    return number


def as_text(value: Any) -> str:
    """A field that should be JSON text, which some servers send already parsed."""
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_count(value: Any) -> int:
    return int(float(value)) if re.fullmatch(r"[0-9]{1,12}(\.0)?", str(value)) else 0


def as_object(arguments: str) -> dict[str, Any] | None:
    """A tool call's arguments, if they are a JSON object."""
    try:
        value = json.loads(arguments, parse_constant=int)  # int() refuses NaN and Infinity, as JSON does
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def accepted(call: ToolCall) -> ToolCall:
    """A past call in a form that services take back: they refuse even their own broken names and arguments."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return ToolCall(call.id, name, "{}" if as_object(call.arguments) is None else call.arguments)


def _whole_characters(text: str) -> str:
    """Join the halves of a character that came in two chunks, and replace a half that stayed alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _was_cut(prompt: str, counted: int) -> bool:
    if not 0 < counted < len(prompt.encode(errors="replace")) / 5:
        return False
    least = sum(1 for _ in _AT_LEAST_A_TOKEN.finditer(prompt))
    return least >= _SMALLEST_CUT_PROMPT and counted < 0.6 * least
