"""What all models behind an HTTP API share: retries, rejected parameters, errors, and the checks on a reply."""

import asyncio
import hashlib
import os
import re
import threading
from dataclasses import replace
from functools import cached_property, partial
from weakref import WeakValueDictionary

from openprogram.core.protocol import Message, ModelInfo, ModelRequest, Reply, ToolCall
from openprogram.core.typed_replies import is_judgment
from openprogram.errors import ContextOverflow, ModelError, ProviderUnavailable, Refused
from openprogram.models import prices, structured, verdicts
from openprogram.models.api import Api, Option, Turn, repaired
from openprogram.models.base import Bill, Control
from openprogram.models.endpoints import STALL_VARIABLE, Endpoint
from openprogram.models.faults import Fault, only_quotes
from openprogram.models.loop import AsyncProvider, in_thread
from openprogram.models.overflow import is_overflow
from openprogram.models.pictures import Pictures
from openprogram.models.prices import Tokens
from openprogram.models.rejections import Rejections, Trial
from openprogram.models.retry import Retries

_WANTS_RESPONSES = re.compile(r"/responses\b|\bresponses (api|endpoint)", re.IGNORECASE)
_GO_ON = Message("user", "Go on, or give your answer.")
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,2}|\d{1,3}|\w{1,8}|[^\w\s]{1,16}")
_PADDING = "\n\n" + "and so on, " * 10
_SMALLEST_CONTEXT = 2000
_FEWEST_BYTES_A_TOKEN = 2
_SMALLEST_CUT_PROMPT = 3500  # tokens; no server's context is small enough to lose 40% of a shorter prompt

_in_use: "WeakValueDictionary[tuple[int, Endpoint], HostedProvider]" = WeakValueDictionary()
_lock = threading.Lock()
_importing = threading.Lock()  # two threads that import the same SDK can each see it half loaded


class HostedProvider(AsyncProvider):
    """One model at one address."""

    @classmethod
    def shared(cls, endpoint: Endpoint) -> "HostedProvider":
        """Runs that are open at the same time share a provider, and so its rate limit."""
        key = (os.getpid(), endpoint)
        with _lock:
            provider = _in_use.get(key)
            if provider is None:
                provider = cls(endpoint)
                _in_use[key] = provider
            return provider

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._api: Api | None = None
        self._opening = asyncio.Lock()
        self._retries = Retries(partial(_explain, endpoint))
        self._rejections = Rejections()
        self._output_limit = verdicts.OutputLimit()
        self._reported_estimates = False

    @cached_property
    def info(self) -> ModelInfo:
        endpoint = self.endpoint
        if endpoint.family == "ollama":
            self._api = self._api or _api_for(endpoint)
            return ModelInfo(endpoint.name, self._api.context_tokens())
        return ModelInfo(endpoint.name, endpoint.context_tokens or endpoint.service.context_tokens)

    def check(self) -> None:
        self.endpoint.check()

    def is_priced(self) -> bool:
        return prices.cost(self.endpoint, Tokens()) is not None

    def cost_of(self, input_tokens: int, output_tokens: int) -> float:
        return prices.cost(self.endpoint, Tokens(input_tokens, output_tokens)) or 0.0

    def close(self) -> None:
        """Connections belong to the process, so that the next run can use them."""

    async def answer(self, request: ModelRequest, control: Control) -> Reply:
        reply = await self._ask(request, control)
        if reply.text.strip() or reply.tool_calls or reply.cut_off or request.messages[-1].role != "tool":
            return reply
        # Claude can end its turn with nothing after a tool's result. Its maker's cure is a new user message.
        control.on_discarded(Bill.of(reply))
        return await self._ask(replace(request, messages=(*request.messages, _GO_ON)), control)

    async def _ask(self, request: ModelRequest, control: Control) -> Reply:
        api, sent, options, turn = await self._exchange(request, control)
        reply = self._reply(request, _prompt_text(sent), turn, control)
        try:
            await self._require_usable(api, sent, options, turn, control)
        except BaseException:
            control.on_discarded(Bill.of(reply))
            raise
        self._output_limit.note(request, reply)
        warnings = [
            f"{self.endpoint.name} does not take the {name} that was set, so it was left out."
            for name in ("temperature", "effort")
            if getattr(request, name) is not None and name not in options
        ]
        return replace(reply, warnings=tuple(warnings))

    async def _exchange(self, request: ModelRequest, control: Control) -> tuple[Api, ModelRequest, set[Option], Turn]:
        """Send the request in a form that the server takes. Gives how it was sent, and what came back."""
        api = self._api or await self._open()
        pictures = Pictures(request, self.endpoint)
        await pictures.fit()
        trial = self._trial(api, request)
        while True:
            options = trial.options
            sent = self._worded(pictures.request, options)
            prompt = _prompt_text(sent)
            try:
                turn = await self._retries.run(partial(self._send, api, sent, options, control), control)
            except Fault as caught:
                fault = caught
            else:
                if not (turn.reply.cut_off and "output_limit" in options):
                    self._rejections.accepted(trial, request, prompt)
                    return api, sent, options, turn
                control.on_discarded(Bill.of(self._reply(request, prompt, turn, control)))
                control.on_reset()
                trial.leave_out("output_limit")  # a limit that the user did not set must not fail the request
                continue
            if api.speaks_chat and fault.cause in ("request", "address") and _WANTS_RESPONSES.search(fault.said):
                api = await self._open(responses=True)
                trial = self._trial(api, request)
            elif await pictures.shrink(fault):
                control.on_notice(f"{_explain(self.endpoint, fault)}. Trying again with smaller pictures.")
            elif not trial.can_go_on(fault):
                if pictures.are_blamed(fault):
                    raise ModelError(f"{_explain(self.endpoint, fault)}. Pictures in the request: {pictures.count}")
                raise self._error(fault, self._rejections.may_be_too_long(fault, request, prompt))

    def _trial(self, api: Api, request: ModelRequest) -> Trial:
        limited = self._output_limit.applied(request)
        options = api.options(limited)
        if limited is not request:
            options.add("output_limit")
        return self._rejections.trial(options, request)

    def _worded(self, request: ModelRequest, options: set[Option]) -> ModelRequest:
        """The request as it is sent. None of this is in its record's key."""
        if "output_limit" in options:
            request = self._output_limit.applied(request)
        if "schema" in options:
            request = structured.with_schema_apart(request)
        return verdicts.asking_how_sure(request, in_json="schema" in options)

    async def _send(self, api: Api, request: ModelRequest, options: set[Option], control: Control) -> Turn:
        """One try."""
        try:
            return await api.send(request, options, control)
        except Fault as fault:
            if fault.tokens and fault.tokens != Tokens():
                control.on_discarded(prices.bill(self.endpoint, fault.tokens))
            if only_quotes(fault, _prompt_text(request)):
                fault.cause = "request"
            if is_overflow(fault, request, _prompt_text(request)):
                fault.cause = "overflow"
            raise

    async def _require_usable(
        self, api: Api, request: ModelRequest, options: set[Option], turn: Turn, control: Control
    ) -> None:
        endpoint = self.endpoint
        counted = turn.tokens.input
        if turn.declined:
            raise ModelError(f"{endpoint.name} declined to answer: {endpoint.one_line(turn.declined)}")
        if _was_cut(_prompt_text(request), counted) or await self._is_at_its_limit(
            api, request, options, counted, control
        ):
            raise ContextOverflow(
                f"{endpoint.name} counted only {counted:,} tokens of the prompt, so the server truncated it. "
                "Raise the server's context length, or send less"
            )

    async def _is_at_its_limit(
        self, api: Api, request: ModelRequest, options: set[Option], counted: int, control: Control
    ) -> bool:
        """A round count may be chance. It is the server's limit if more text leaves it the same."""
        is_round = counted % 1000 == 0 or counted % 1024 in (0, 1023)
        if counted < _SMALLEST_CONTEXT or not is_round:
            return False
        if counted * _FEWEST_BYTES_A_TOKEN > len(_prompt_text(request).encode(errors="replace")):
            return False
        *earlier, last = request.messages
        longer = replace(request, messages=(*earlier, replace(last, text=last.text + _PADDING)), max_tokens=16)
        unheard = Control(on_discarded=control.on_discarded)
        try:
            turn = await self._send(api, longer, options | api.options(longer) - api.options(request), unheard)
        except Fault:
            return False
        control.on_discarded(prices.bill(self.endpoint, turn.tokens))
        return turn.tokens.input == counted

    async def _open(self, *, responses: bool = False) -> Api:
        endpoint = self.endpoint
        try:
            endpoint.check()
            async with self._opening:
                if self._api is None or (responses and self._api.speaks_chat):
                    self._api = await in_thread(lambda: _api_for(endpoint, responses=responses))  # imports take seconds
                return self._api
        except Exception as error:
            problem = str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"
        raise ProviderUnavailable(f"{endpoint.name} cannot be used: {endpoint.one_line(problem)}")

    def _reply(self, request: ModelRequest, prompt: str, turn: Turn, control: Control) -> Reply:
        endpoint = self.endpoint
        reply = verdicts.with_stated_confidence(turn.reply) if is_judgment(request) else turn.reply
        tokens = turn.tokens
        written = reply.text + "".join(call.arguments for call in reply.tool_calls)
        is_filtered_input = turn.declined and not written  # the library makes a reply of Azure's HTTP 400
        if not (tokens.input or tokens.output or is_filtered_input):
            tokens = replace(tokens, input=len(prompt) // 4 + 1, output=len(written) // 4 + 1)
            if not self._reported_estimates:
                self._reported_estimates = True
                control.on_notice(f"{endpoint.name} gives no token counts, so they are estimated.")
        return replace(
            reply,
            text=endpoint.without_key(_whole_characters(structured.unboxed(request, reply.text))),
            tool_calls=self._with_unique_ids(request, reply.tool_calls) if reply.tool_calls else (),
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cost=prices.cost(endpoint, tokens),
        )

    def _with_unique_ids(self, request: ModelRequest, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        form = r"[A-Za-z0-9_-]{1,200}" if self.endpoint.family == "anthropic" else r"[!-~]{1,200}"
        taken = {call.id for message in request.messages for call in message.tool_calls}
        unique = []
        for call in calls:
            id_ = call.id
            while id_ in taken or not re.fullmatch(form, id_):
                # Nine letters and digits is the one form that every service accepts.
                id_ = hashlib.sha256(ascii((id_, len(taken), call)).encode()).hexdigest()[:9]
            taken.add(id_)
            unique.append(ToolCall(id_, _whole_characters(call.name), _whole_characters(call.arguments)))
        return tuple(unique)

    def _error(self, fault: Fault, may_be_too_long: bool) -> ModelError | ProviderUnavailable:
        endpoint = self.endpoint
        problem = _explain(endpoint, fault)
        if fault.cause == "overflow":
            return ContextOverflow(f"The request is too long for the model's context. {problem}")
        if may_be_too_long:
            return ContextOverflow(f"The request was rejected, and may be too long for the model's context. {problem}")
        if fault.cause in ("request", "flagged", "malformed", "failed"):
            return ModelError(problem)
        if fault.cause == "setup":
            own = " Bedrock takes that file from AWS_CA_BUNDLE." if endpoint.family == "bedrock" else ""
            return ProviderUnavailable(f"{problem}.{own if 'SSL_CERT_FILE' in problem else ''} Then resume the run.")
        if fault.cause == "quota":
            return ProviderUnavailable(f"The account has no quota left. {problem}. Add credit, then resume the run.")
        if fault.cause == "key":
            unnamed = "your AWS credentials" if endpoint.family == "bedrock" else "key_env in config.toml"
            fix = endpoint.key_variable or unnamed
            return ProviderUnavailable(f"The key was refused. {problem}. Check {fix}, then resume the run.")
        pull = f" (ollama pull {endpoint.model})" if endpoint.family == "ollama" else ""
        return ProviderUnavailable(f"{problem}. Check the model's name{pull} and {endpoint.url_source}.")


def _api_for(endpoint: Endpoint, *, responses: bool = False) -> Api:
    if endpoint.family == "ollama":
        from openprogram.models.ollama import OllamaApi

        return OllamaApi(endpoint)
    if endpoint.family == "openai" and endpoint.url != endpoint.service.url and not responses:
        from openprogram.models.chat import ChatApi

        return ChatApi(endpoint)
    with _importing:
        from openprogram.models.sdk import SdkApi

        return SdkApi(endpoint)


def _prompt_text(request: ModelRequest) -> str:
    texts = []
    for message in request.messages:
        texts.append(message.text)
        texts += [repaired(call).arguments for call in message.tool_calls]
    return "\n".join(texts)


def _explain(endpoint: Endpoint, fault: Fault) -> str:
    hint = f" ({STALL_VARIABLE} sets the limit)" if fault.cause == "stall" else ""
    return f"{endpoint.name} at {endpoint.host}: {endpoint.one_line(fault.said).rstrip('.')}{hint}"


def _whole_characters(text: str) -> str:
    """Join the halves of a character that came in two chunks, and replace a half that stayed alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _was_cut(prompt: str, counted: int) -> bool:
    if not 0 < counted < len(prompt.encode(errors="replace")) / 5:
        return False
    least = sum(1 for _ in _AT_LEAST_A_TOKEN.finditer(prompt))
    return least >= _SMALLEST_CUT_PROMPT and counted < 0.6 * least
