"""What to leave out of a request that a server rejected, and what that teaches about later requests."""

import re
from collections import Counter

from openprogram.core import typed_replies
from openprogram.core.protocol import ModelRequest
from openprogram.core.wire import digest
from openprogram.models.api import Option
from openprogram.models.faults import Fault
from openprogram.models.overflow import OUTPUT_LIMIT

_NAMED_AS: dict[Option, str] = {
    "past_reasoning": r"reasoning_(content|details)|extra_content|signature|encrypted.content|reasoning. item|'rs_",
    "omit_blank_reasoning": r"reasoning_content",
    "schema": r"response_format|output_config|text\.format|schema",
    "logprobs": r"logprobs",
    "temperature": r"temperature",
    "max_completion_tokens": r"max_completion_tokens",
    "output_limit": OUTPUT_LIMIT,
    "effort": r"effort|think",
    "cache": r"cache.?(control|point)|caching",
    "stream_options": r"stream_options",
}
# None changes what an answer means: without the schema the prompt has it, and every reply is validated.
_NEVER_NEEDED: tuple[Option, ...] = ("logprobs", "output_limit", "schema")
_REJECTIONS_TO_DROP = 2
_REQUESTS_IN_A_ROW = 3  # that must each do without an option that has worked, before later ones do
_SECOND_TRIES = 3  # fewer say nothing about the server
_SHORTEST_OVERFLOW = 6000  # characters; no model's context is shorter

_Feature = tuple[Option, str]
"""An option, and for a schema which one. One that is rejected says nothing about the next."""


class Trial:
    """One request's search for the `options` that the server takes. An option goes after two rejections with it."""

    def __init__(self, options: set[Option]) -> None:
        self.options = options
        self.named: set[Option] = set()
        self.guessed: Option | None = None  # the latest, since the request still failed without the earlier ones
        self._blamed: Counter[Option] = Counter()

    def can_go_on(self, fault: Fault) -> bool:
        """Whether to send the request again, with `options` as they now are."""
        if fault.cause == "overflow" and "output_limit" in self.options:  # some servers add it to the prompt's size
            self.leave_out("output_limit")
            return True
        # OpenAI answers 403 to `logprobs` on some models, and 404 to reasoning that it has not stored.
        if fault.cause not in ("request", "key", "address"):
            return False
        named = [option for option, words in _NAMED_AS.items() if re.search(words, fault.said, re.IGNORECASE)]
        suspects = [option for option in named if option in self.options][:1]
        if not suspects and fault.cause == "request":
            suspects = [option for option in _NEVER_NEEDED if option in self.options]
        if not suspects:
            return False
        self._blamed.update(suspects)
        option = suspects[0]
        if self._blamed[option] >= _REJECTIONS_TO_DROP:
            self.leave_out(option)
            if option in named:
                self.named.add(option)
            else:
                self.guessed = option
        return True

    def leave_out(self, option: Option) -> None:
        self.options = self.options - {option}


class Rejections:
    """For one model. Nothing is learnt from a rejection until the request has succeeded without the option."""

    def __init__(self) -> None:
        self._unsupported: set[_Feature] = set()
        self._doubted: Counter[_Feature] = Counter()  # requests that did without it, since one worked with it
        self._has_worked: set[_Feature] = set()
        self._longest_accepted = 0
        self._first_tries: Counter[_Feature] = Counter()
        self._second_tries: Counter[_Feature] = Counter()

    def trial(self, options: set[Option], request: ModelRequest) -> Trial:
        return Trial({option for option in options if self._is_taken(_feature(option, request))})

    def _is_taken(self, feature: _Feature) -> bool:
        enough = _REQUESTS_IN_A_ROW if feature in self._has_worked else 1
        return feature not in self._unsupported and self._doubted[feature] < enough

    def accepted(self, trial: Trial, request: ModelRequest, prompt: str) -> None:
        self._longest_accepted = max(self._longest_accepted, len(prompt))
        for option in trial.options.intersection(_NEVER_NEEDED):
            feature = _feature(option, request)
            self._has_worked.add(feature)
            del self._doubted[feature]
        for option in trial.named - {"past_reasoning"}:  # one signature says nothing about the next
            if option == "schema":  # a server also names it when one reply did not fit
                self._doubted[_feature(option, request)] += 1
            else:
                self._unsupported.add(_feature(option, request))
        if trial.guessed:
            self._doubted[_feature(trial.guessed, request)] += 1
        if typed_replies.is_instructed(request):
            self._count_try(request)

    def _count_try(self, request: ModelRequest) -> None:
        """A server may take a schema and ignore it. Then most replies need a second try."""
        schema = _feature("schema", request)
        tries = self._second_tries if typed_replies.is_second_try(request) else self._first_tries
        tries[schema] += 1
        if self._second_tries[schema] >= max(_SECOND_TRIES, self._first_tries[schema] / 2):
            self._unsupported.add(schema)

    def may_be_too_long(self, fault: Fault, request: ModelRequest, prompt: str) -> bool:
        """An overflow may have no figure, so an agent's conversation that has outgrown all before is suspected."""
        is_longest = len(prompt) > max(self._longest_accepted, _SHORTEST_OVERFLOW)
        return fault.cause == "request" and is_longest and request.messages[-1].role == "tool"


def _feature(option: Option, request: ModelRequest) -> _Feature:
    return option, digest([request.schema, request.choices]) if option == "schema" else ""
