"""What to leave out of a request that a server rejected, and what that teaches about later requests."""

import re
from collections import Counter

from openprogram.core import typed_replies
from openprogram.core.protocol import ModelRequest
from openprogram.core.wire import digest
from openprogram.models.api import Option
from openprogram.models.faults import Fault

_NAMED_AS: dict[Option, str] = {
    "past_reasoning": r"reasoning_(content|details)|extra_content|signature|encrypted.content|reasoning. item|'rs_",
    "omit_blank_reasoning": r"reasoning_content",
    "schema": r"response_format|output_config|text\.format|schema",
    "logprobs": r"logprobs",
    "temperature": r"temperature",
    "effort": r"effort|think",
    "cache": r"cache.?(control|point)|caching",
    "stream_options": r"stream_options",
    "max_completion_tokens": r"max_completion_tokens",
}
_NEVER_NEEDED: set[Option] = {"schema", "logprobs"}  # the prompt then has the schema, and every reply is validated
_SECOND_TRIES = 3  # fewer say nothing about the server
_SHORTEST_OVERFLOW = 6000  # characters; no model's context is shorter


class Rejections:
    """For one model. Nothing is learnt from a rejection until a request without the option has succeeded."""

    def __init__(self) -> None:
        self._unsupported: set[Option] = set()
        self._rejected_schemas: set[str] = set()
        self._longest_accepted = 0
        self._first_tries: Counter[str] = Counter()
        self._second_tries: Counter[str] = Counter()

    def allowed(self, options: set[Option], request: ModelRequest) -> set[Option]:
        if self._rejected_schemas and _schema_key(request) in self._rejected_schemas:
            options = options - {"schema"}
        return options - self._unsupported

    def to_drop(self, fault: Fault, options: set[Option]) -> set[Option]:
        """The option that the server names. If it names none, one that cannot change what an answer means."""
        # OpenAI answers 403 to `logprobs` on some models, and 404 to reasoning that it has not stored.
        if fault.cause not in ("request", "key", "address"):
            return set()
        for option, words in _NAMED_AS.items():
            if option in options and re.search(words, fault.said, re.IGNORECASE):
                return {option}
        if fault.cause != "request":
            return set()
        return set(sorted(options & _NEVER_NEEDED)[:1])

    def accepted(self, dropped: set[Option], request: ModelRequest, prompt: str) -> None:
        self._longest_accepted = max(self._longest_accepted, len(prompt))
        # A schema or a signature that is rejected says nothing about the next one.
        self._unsupported |= dropped - {"schema", "past_reasoning"}
        if "schema" in dropped:
            self._rejected_schemas.add(_schema_key(request))
        elif typed_replies.is_instructed(request):
            self._count_try(request)

    def _count_try(self, request: ModelRequest) -> None:
        """A server may take a schema and ignore it. Then most replies need a second try."""
        key = _schema_key(request)
        tries = self._second_tries if typed_replies.is_second_try(request) else self._first_tries
        tries[key] += 1
        if self._second_tries[key] >= max(_SECOND_TRIES, self._first_tries[key] / 2):
            self._rejected_schemas.add(key)

    def may_be_too_long(self, fault: Fault, request: ModelRequest, prompt: str) -> bool:
        """Servers word an overflow in any way, so an agent's conversation that has outgrown all before is suspected."""
        is_longest = len(prompt) > max(self._longest_accepted, _SHORTEST_OVERFLOW)
        return fault.cause == "request" and is_longest and request.messages[-1].role == "tool"


def _schema_key(request: ModelRequest) -> str:
    return digest([request.schema, request.choices])
