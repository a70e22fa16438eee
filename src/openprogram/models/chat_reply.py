"""A Chat Completions reply, read leniently: many servers only nearly speak the protocol."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from openprogram.core.protocol import ModelRequest, Reply, ToolCall
from openprogram.models import structured
from openprogram.models.api import OnText, Turn, as_count, as_json_text, as_object
from openprogram.models.faults import Fault, ended_in_error, fault_from
from openprogram.models.prices import Tokens

_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_length")
_MOST_DOLLARS = 10**6
_BROKEN_OFF = ("abort", "insufficient_system_resource", "network_error")
_IN_ERROR = re.compile(r"^error$|malformed|unexpected_tool_call|too_many_tool_calls")


@dataclass
class _Call:
    index: Any
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None  # Gemini's signature of its reasoning

    def is_whole(self) -> bool:
        ends_well = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return ends_well and as_object("".join(self.arguments)) is not None


class Completion:
    def __init__(self, on_text: OnText) -> None:
        self.finished = False
        self._on_text = on_text
        self._declined = ""
        self._tokens = Tokens()
        self._details: list[dict[str, Any]] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._logprobs: list[Any] = []
        self._reason = ""
        self._native_reason = ""

    def add(self, event: dict[str, Any]) -> bool:
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            self._tokens = _tokens(usage)
        if choice.get("error") or (not choice and event.keys() & {"message", "detail"}):
            raise fault_from(None, choice or event, {})
        delta = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        if text := _visible(delta.get("content")):
            self._text.append(text)
            self._on_text(text)
        self._reasoning.append(as_json_text(delta.get("reasoning_content")))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        self._declined += as_json_text(delta.get("refusal"))
        calls = delta.get("tool_calls") or delta.get("function_call") or []
        if not isinstance(calls, list):
            calls = [calls]
        for part in calls:
            self._add_call(part, streamed=bool(choice.get("delta")))
        logprobs = choice.get("logprobs")
        if isinstance(logprobs, dict):
            self._logprobs += logprobs.get("content") or []
        if reason := as_json_text(choice.get("finish_reason")).lower():
            self._finish(reason)
            self._native_reason = as_json_text(choice.get("native_finish_reason"))
        return any(value for name, value in delta.items() if name != "role")

    def _finish(self, reason: str) -> None:
        """The token counts may be yet to come, so even a reply that ends badly is read on."""
        if reason == "content_filter":
            self._declined += " (content filter)"
        if not _is_bad_end(self._reason):
            self._reason = reason
        self.finished = True

    def billed_for(self, fault: Fault) -> Tokens:
        """What the server counted, before its error or along with it."""
        usage = fault.body.get("usage") if isinstance(fault.body, dict) else None
        with contextlib.suppress(AttributeError):
            return _tokens(usage) if usage else self._tokens
        return self._tokens

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        name = "summary" if "summary" in detail else "text"
        is_same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if is_same_block and name in last and not last.get("signature"):
            text = as_json_text(last[name]) + as_json_text(detail.get(name))
            last.update({key: value for key, value in detail.items() if value}, **{name: text})
        else:
            self._details.append(dict(detail))

    def _add_call(self, part: dict[str, Any], *, streamed: bool) -> None:
        function = part.get("function") or part
        index = part.get("index")
        id_ = as_json_text(part.get("id"))
        name = as_json_text(function.get("name"))
        arguments = as_json_text(function.get("arguments", function.get("parameters")))
        call = self._continued(index, id_, name, arguments) if streamed else None
        if call is None:
            call = _Call(index)
            self._calls.append(call)
        elif not name and arguments.startswith("{") and call.arguments == ["{}"]:
            call.arguments.clear()  # a placeholder
        elif arguments.lstrip().startswith("{") and call.is_whole():
            call = _Call(index, name="" if name else call.name)
            self._calls.append(call)
        call.id = call.id or id_
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        call.extra_content = part.get("extra_content") or call.extra_content

    def _continued(self, index: Any, id_: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment belongs to. Servers omit indexes and ids, or give every call the same one."""
        candidates = [call for call in self._calls if index in (None, call.index)]
        if not candidates:
            return None
        if not name:
            return next((call for call in reversed(candidates) if id_ and call.id == id_), candidates[-1])
        call = candidates[-1]
        other_id = bool(id_ and call.id and id_ != call.id)
        other_name = call.name not in ("", name) and bool(call.arguments or index is None)
        starts_over = bool(call.arguments) and index is None and as_object(arguments) is not None
        return None if other_id or other_name or starts_over else call

    def turn(self, request: ModelRequest) -> Turn:
        if self._reason in _BROKEN_OFF:
            raise Fault("transient", f"the reply broke off ({self._reason})", tokens=self._tokens)
        if _IN_ERROR.search(self._reason):
            raise ended_in_error(self._native_reason or self._reason, self._tokens)
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments).strip() or "{}") for call in self._calls)
        # Some reasoning models refuse a tool's result unless their reasoning comes back with the call.
        kept = {
            "reasoning_content": "".join(self._reasoning),
            "reasoning_details": self._details,
            "extra_content": {str(n): call.extra_content for n, call in enumerate(self._calls) if call.extra_content},
        }
        opaque = {name: value for name, value in kept.items() if value} if calls else {}
        probabilities = structured.probabilities(request.choices, self._logprobs)
        reply = Reply(
            text="".join(self._text),
            tool_calls=calls,
            opaque=opaque or None,
            cut_off=self._reason in _CUT_OFF,
            probabilities=probabilities,
        )
        return Turn(reply, self._tokens, self._declined)


def _is_bad_end(reason: str) -> bool:
    return reason in (*_CUT_OFF, *_BROKEN_OFF) or bool(_IN_ERROR.search(reason))


def _tokens(usage: dict[str, Any]) -> Tokens:
    details = usage.get("prompt_tokens_details") or {}
    sent = as_count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    written = as_count(usage.get("completion_tokens") or usage.get("output_tokens"))
    # Gemini and Grok bill their reasoning, but leave it out of the completion's count.
    reasoning = as_count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    if reasoning > written:
        written += reasoning
    beyond_prompt = as_count(usage.get("total_tokens")) - sent if sent else 0
    return Tokens(
        input=sent,
        output=max(written, beyond_prompt),
        cache_read=as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        cache_write=as_count(details.get("cache_write_tokens")),
        charged=_charged(usage),
    )


def _charged(usage: dict[str, Any]) -> float | None:
    """OpenRouter's own figure. With the user's key for the maker it is only a fee, and the maker bills the rest."""
    cost = _dollars(usage.get("cost"))
    details = usage.get("cost_details")
    if cost is None or not (usage.get("is_byok") and isinstance(details, dict)):
        return cost
    return cost + (_dollars(details.get("upstream_inference_cost")) or 0.0)


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _MOST_DOLLARS else None


def _visible(content: Any) -> str:
    """The text of a content field, which may be a list of parts with reasoning among them."""
    if isinstance(content, list):
        return "".join(map(_visible, content))
    if isinstance(content, dict) and ("type" in content or "text" in content):
        return _visible(content.get("text")) if content.get("type") in (None, "text", "output_text") else ""
    return as_json_text(content)
