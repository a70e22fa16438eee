"""The makers' own APIs, through Pydantic AI's model layer and their SDKs."""

import asyncio
from collections.abc import Collection
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from openprogram.core.network import setup_problem
from openprogram.core.protocol import ModelRequest, Reply, ToolCall
from openprogram.models import structured
from openprogram.models.api import Api, Option, Turn, as_json_text
from openprogram.models.base import Control
from openprogram.models.endpoints import Endpoint
from openprogram.models.faults import Cause, Fault, ended_in_error, fault_from, parsed
from openprogram.models.prices import Tokens
from openprogram.models.sdk_clients import OPENAI_FAMILIES, sdk_model
from openprogram.models.sdk_messages import history, opaque_of
from openprogram.models.stalls import stall_timeout

_STALL_SECONDS = 600  # the library passes on no keep-alives, and a model may reason for minutes in silence
_MARKS_ITS_CACHE = ("anthropic", "bedrock", "openrouter")
_CAUSES: dict[type[Exception], Cause] = {
    exceptions.ModelContextWindowExceededError: "overflow",
    exceptions.ModelQuotaExceededError: "quota",
    exceptions.ModelAuthenticationError: "key",
    exceptions.ModelNotFoundError: "address",
    exceptions.ModelRateLimitError: "limit",
    exceptions.ModelRequestRejectedError: "request",
    exceptions.ModelUnavailableError: "busy",
}
_TOLD_APART: dict[Cause, tuple[Cause, ...]] = {
    "request": ("key", "quota", "address", "overflow", "flagged"),
    "limit": ("quota", "overflow"),
    "busy": ("limit", "quota", "overflow"),
    "key": ("quota", "flagged"),
    "address": ("quota", "overflow"),
}
"""Within each of the library's classes, the causes that the server's words can show."""


class SdkApi(Api):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._model = sdk_model(endpoint)
        self._profile: dict[str, Any] = dict(self._model.profile)
        self._reasons = self._profile.get("supports_thinking") or self._profile.get("thinking_always_enabled")

    def options(self, request: ModelRequest) -> set[Option]:
        options = super().options(request)
        family = self.endpoint.family
        if family in _MARKS_ITS_CACHE:
            options.add("cache")
        if "schema" in options and not (self._profile.get("supports_json_schema_output") and self._output(request)):
            options.discard("schema")
        will_reason = self._profile.get("openai_supports_reasoning") and request.effort != "none"
        if family not in OPENAI_FAMILIES or will_reason:
            options.discard("logprobs")
        if family not in OPENAI_FAMILIES and not self._reasons:
            options.discard("effort")
        return options

    async def send(self, request: ModelRequest, options: Collection[Option], control: Control) -> Turn:
        seconds = self.endpoint.stall_seconds or _STALL_SECONDS
        stream = None
        async with stall_timeout(self.endpoint.host, seconds) as deadline:
            try:
                async with model_request_stream(
                    self._model,
                    history(request.messages, with_reasoning="past_reasoning" in options),
                    model_settings=self._settings(request, options),
                    model_request_parameters=self._parameters(request, options),
                    instrument=False,
                ) as stream:
                    async for event in stream:
                        deadline.note_progress()
                        deadline.move_to(asyncio.get_running_loop().time() + seconds)
                        if text := _new_text(event):
                            control.on_text(text)
                return _turn(request, stream, self._tokens(stream.get().usage))
            except Fault:
                raise
            except Exception as error:
                fault = _as_fault(error)
                if stream and self.endpoint.family in OPENAI_FAMILIES:  # they count a reply only when it has ended
                    fault.tokens = self._tokens(stream.get().usage)
                raise fault from None

    def _tokens(self, usage: RequestUsage) -> Tokens:
        charged = float(usage.cost) if self.endpoint.family == "openrouter" and usage.cost is not None else None
        return Tokens(
            usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens, charged
        )

    def _settings(self, request: ModelRequest, options: Collection[Option]) -> ModelSettings:
        settings: dict[str, Any] = {} if self.endpoint.family == "bedrock" else {"max_retries": 0}
        if self.endpoint.family in ("openai", "azure"):
            settings["openai_store"] = False  # the Responses API would keep every conversation
        if request.max_tokens:
            settings["max_tokens"] = request.max_tokens
        if "temperature" in options:
            settings["temperature"] = request.temperature
        if "effort" in options and self._reasons:
            settings["thinking"] = False if request.effort == "none" else request.effort
        elif "effort" in options:  # a model that the library does not know, so let the server decide
            settings["openai_reasoning_effort"] = request.effort
        if "logprobs" in options:
            settings |= {"openai_logprobs": True, "openai_top_logprobs": 5}
        if "cache" in options:
            # Writing to the cache costs extra, and only an agent sends the same conversation again.
            settings["cache"] = {"messages": bool(request.tools)}
        return cast(ModelSettings, settings)

    def _parameters(self, request: ModelRequest, options: Collection[Option]) -> ModelRequestParameters:
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False)
            for t in request.tools
        ]
        output = self._output(request) if "schema" in options else None
        if output is None:
            return ModelRequestParameters(function_tools=tools)
        return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)

    def _output(self, request: ModelRequest) -> OutputObjectDefinition | None:
        """None if this service cannot hold a reply to the request's schema."""
        only_strict = self.endpoint.family in ("anthropic", "bedrock")
        schema = structured.reply_schema(request)
        strict = structured.strict_schema(schema, allow_optional=only_strict) if schema else None
        if schema is None or (only_strict and not strict):
            return None
        return OutputObjectDefinition(strict or schema, name="reply", strict=bool(strict))


def _new_text(event: ai.ModelResponseStreamEvent) -> str:
    if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
        return event.part.content
    if isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
        return event.delta.content_delta
    return ""


def _turn(request: ModelRequest, stream: StreamedResponse, tokens: Tokens) -> Turn:
    response = stream.get()
    details = response.provider_details or {}
    reason = str(details.get("finish_reason") or "")
    if response.finish_reason == "error" or "malformed" in reason.lower():  # the library has no such word for Claude
        raise ended_in_error(reason or "error", tokens)
    # The library reports "stop" for a stream that simply ended, so look for the server's own word.
    if not (reason or response.finish_reason == "content_filter"):
        # It also swallows Groq's error for a malformed call, and leaves only this mark.
        if stream._parts_manager.get_part_by_vendor_id("tool_use_failed"):
            raise ended_in_error("tool_use_failed", tokens)
        raise Fault("transient", "the reply broke off (no end was sent)")
    texts = [part for part in response.parts if isinstance(part, ai.TextPart)]
    in_parts = [entry for part in texts for entry in (part.provider_details or {}).get("logprobs") or ()]
    reply = Reply(
        text="".join(part.content for part in texts),
        tool_calls=tuple(
            ToolCall(c.tool_call_id, c.tool_name, as_json_text(c.args) or "{}") for c in response.tool_calls
        ),
        opaque=opaque_of(response) if request.tools else None,
        cut_off=response.finish_reason in ("length", None) or response.state == "suspended",
        probabilities=structured.probabilities(request.choices, details.get("logprobs") or in_parts),
    )
    declined = response.finish_reason == "content_filter"
    return Turn(reply, tokens, as_json_text(details.get("refusal") or "(content filter)") if declined else "")


def _as_fault(error: Exception) -> Fault:
    """The library's class for the error, made narrower where the provider's words allow."""
    if problem := setup_problem(error):
        return Fault("setup", problem)
    category = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None)
    if isinstance(error, exceptions.ModelAPIError):
        body = parsed(error.body) if isinstance(error.body, str) else error.body
        status = getattr(error, "status_code", None)
        original_status = getattr(error.__cause__, "status_code", None) or 0
        if 300 <= original_status < 400:  # the library reports a redirect as 500
            status = original_status
        fault = fault_from(status, body or error.message, getattr(error, "headers", None) or {})
        if fault.cause == "setup":
            return fault
        if category == "request" and status == 403:
            fault.cause = "flagged"
        elif category and fault.cause not in _TOLD_APART.get(category, ()):
            fault.cause = category
        if fault.retry_after is None:
            fault.retry_after = error.retry_after
        return fault
    said = f"{type(error).__name__}: {error}"
    if isinstance(error, exceptions.ContentFilterError):
        return Fault("flagged", said)
    if isinstance(error, exceptions.UserError):
        return Fault("request", said)
    if type(error).__module__ == "botocore.exceptions":  # the library has already translated its network errors
        return Fault("key", said)
    return Fault("transient", said)  # a broken connection, or a reply that is not in the protocol
