"""Answer requests on one server, one at a time and in order of arrival."""

import json
import math
import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from openprogram.core.protocol import ModelRequest, Reply
from openprogram.core.wire import digest
from openprogram.embedded.engine.choices import Tokens, weigh
from openprogram.embedded.engine.prefixes import DamagedState, Prefixes
from openprogram.embedded.engine.prompt import Prompt, Tokenizer
from openprogram.embedded.engine.server import Server
from openprogram.errors import Cancelled, ContextOverflow, ModelError, OpenProgramError
from openprogram.models.base import Control

_MAX_TOKENS = 4096
_LEAST_ROOM = 16
_FIRST_CONTEXT = 6144  # tokens. The server clears the memory for its whole context when it starts, which takes seconds
_REMEMBERED = 256
_LONGEST_TOKEN = 32  # characters, on average: more text than that allows is refused before it is tokenised
_FORCED_START = re.compile(r'(%llguidance \{\}\nstart: )("(?:[^"\\]|\\.)*") (/[^\n]*/)\Z')
_JSON_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _NeedsRoom(Exception):
    """The request may not fit the context that the server was started with."""


class Engine:
    """A model file's server, started on first use and again if it has died."""

    _engines: ClassVar[dict[tuple[int, Path], "Engine"]] = {}

    def __init__(self, file: Path, context_tokens: int) -> None:
        self._file = file
        self._most_tokens = context_tokens
        self._context_tokens = min(context_tokens, _FIRST_CONTEXT)
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()
        self.session: Session | None = None

    @classmethod
    def shared(cls, file: Path, context_tokens: int) -> "Engine":
        """The one engine that this process has for `file`."""
        return cls._engines.setdefault((os.getpid(), file), cls(file, context_tokens))

    @classmethod
    def cpu_seconds(cls) -> float:
        """The processor time that this process's servers have used, where the system tells."""
        return sum(engine.session.server.cpu_seconds() for engine in list(cls._engines.values()) if engine.session)

    def load(self, control: Control) -> None:
        """Start the server before it is needed. After an error, the first request meets it again, and reports it."""
        with self._turn(control.aborted), suppress(OpenProgramError):
            self._running(control)

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        """Answer a request that has no tools."""
        with self._turn(control.aborted):
            try:
                return self._complete(request, control)
            except _NeedsRoom:
                self._context_tokens = self._most_tokens
                return self._complete(request, control)

    def _complete(self, request: ModelRequest, control: Control) -> Reply:
        try:
            return self._running(control).complete(request, control)
        except DamagedState:
            return self._running(control).complete(request, control)

    def _running(self, control: Control) -> "Session":
        server = self.session.server if self.session else None
        if server and not (server.is_alive and server.context_tokens == self._context_tokens):
            server.stop()
            self.session = None
        if self.session is None:
            control.on_notice(f"Loading {self._file.stem}")
            server = Server(self._file, self._context_tokens, control.aborted)
            self.session = Session(server, self._file, self._most_tokens)
        return self.session

    @contextmanager
    def _turn(self, aborted: threading.Event) -> Iterator[None]:
        ticket = object()
        try:
            with self._changed:
                self._queue.append(ticket)
                while not aborted.is_set() and self._queue[0] is not ticket:
                    self._changed.wait(0.5)
            if aborted.is_set():
                raise Cancelled("The request was abandoned")
            yield
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()


class Session:
    """A running server, with what is known of its vocabulary and its state."""

    def __init__(self, server: Server, file: Path, most_tokens: int) -> None:
        self.server = server
        self.tokenizer = Tokenizer(server)
        can_grow = self.tokenizer.context_tokens == server.context_tokens  # else the model was trained on less
        self._limit = most_tokens if can_grow else self.tokenizer.context_tokens
        self.tokens_read = 0  # prompt tokens that no cache could spare
        self._prefixes = Prefixes(server, file)
        self._verdicts: dict[str, Reply] = {}

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        """A judge's greedy replies are remembered: a loop reads the same condition for each of its texts."""
        if request.role != "judge" or request.temperature:
            return self._answer(request, control)
        key = digest(request)
        reply = self._verdicts.pop(key, None) or self._answer(request, control)
        self._verdicts[key] = reply  # last, so that the least recently used one comes first
        if len(self._verdicts) > _REMEMBERED:
            del self._verdicts[next(iter(self._verdicts))]
        return reply

    def _answer(self, request: ModelRequest, control: Control) -> Reply:
        prompt = self._prompt(request)
        room = _LEAST_ROOM if request.choices else max(_LEAST_ROOM, request.max_tokens or _MAX_TOKENS)
        if self.tokenizer.context_tokens < min(self._limit, len(prompt.tokens) + room):
            raise _NeedsRoom
        self._prefixes.prepare(prompt, lambda tokens: self._step(tokens, {}, control))
        if request.choices:
            reply = self._choose(request, prompt.tokens, control)
        else:
            reply = self._generate(request, prompt.tokens, control)
        self._prefixes.note(prompt)
        return reply

    def _prompt(self, request: ModelRequest) -> Prompt:
        limit = self._limit
        characters = sum(len(message.text) for message in request.messages)
        size = f"{characters:,} characters"
        if characters <= limit * _LONGEST_TOKEN:
            prompt = self.tokenizer.prompt(request.messages, request.fixed_messages)
            if len(prompt.tokens) + _LEAST_ROOM <= limit:
                return prompt
            size = f"{len(prompt.tokens):,} tokens"
        raise ContextOverflow(
            f"The request has {size}, and the embedded model's context holds {limit:,} tokens. "
            "Work on the text in parts, or choose a larger model with --model"
        )

    def _generate(self, request: ModelRequest, prompt: Tokens, control: Control) -> Reply:
        """The reply to a plan's grammar comes with the probability of its least likely token."""
        body: dict[str, Any] = {
            "prompt": prompt,
            "n_predict": min(request.max_tokens or _MAX_TOKENS, self.tokenizer.context_tokens - len(prompt)),
            "temperature": request.temperature or 0,
        }
        text = ""
        if forced := _FORCED_START.match(request.grammar or ""):  # reading a token takes a tenth of writing it
            text = json.loads(forced[2])
            body["prompt"] += self.tokenizer.encode(text)
            body["grammar"] = forced[1] + forced[3]
            control.on_text(text)
        elif request.grammar:
            body["grammar"] = request.grammar
        elif request.schema is not None:
            closed = {"additionalProperties": False} if "properties" in request.schema else {}  # else it may ramble
            body["json_schema"] = {**closed, **request.schema, "x-guidance": _JSON_SPACING}
        wants_probability = request.role == "planner" and bool(request.grammar)
        if wants_probability:
            body["n_probs"] = 1
        lowest_logprob = 0.0
        for event in self.server.stream("/completion", body, control.aborted):
            piece = event["content"]
            if not text and not request.grammar:
                piece = piece.lstrip("\n")
            if piece:
                text += piece
                control.on_text(piece)
            for token in event.get("completion_probabilities", ()):
                lowest_logprob = min(lowest_logprob, token["logprob"])
            if _is_looping(text):
                break
        self.tokens_read += event.get("timings", {}).get("prompt_n", 0)
        return Reply(
            text,
            cut_off=event.get("stop_type") != "eos",
            probabilities={text: math.exp(lowest_logprob)} if wants_probability else None,
            input_tokens=len(prompt),
            output_tokens=event["tokens_predicted"],
            cost=0.0,
        )

    def _choose(self, request: ModelRequest, prompt: Tokens, control: Control) -> Reply:
        # The model's liking for "Yes" counts towards "YES", unless that is a choice of its own.
        texts = {choice.capitalize(): choice for choice in request.choices} | {c: c for c in request.choices}
        spellings = {self.tokenizer.encode(text) + self.tokenizer.end: choice for text, choice in texts.items()}
        steps = 0

        def step(start: Tokens, tokens: set[int]) -> dict[int, float]:
            nonlocal steps
            steps += 1
            only = {  # the same large bias on each leaves their odds as they were
                "logit_bias": [[token, 100] for token in tokens],
                "samplers": ["top_k"],
                "top_k": len(tokens),
                "n_probs": len(tokens),
                "post_sampling_probs": True,
            }
            top = self._step(prompt + start, only, control)["completion_probabilities"][0]["top_probs"]
            return {entry["id"]: entry["prob"] for entry in top if entry["id"] in tokens}

        weights = weigh(spellings, step)
        if not any(weights.values()):
            raise ModelError("The embedded model gave no weight to any of the choices")
        text = max(weights, key=weights.__getitem__)
        control.on_text(text)
        return Reply(text, probabilities=weights, input_tokens=len(prompt), output_tokens=steps, cost=0.0)

    def _step(self, tokens: Tokens, options: dict[str, Any], control: Control) -> Any:
        result = self.server.call("/completion", {"prompt": tokens, "n_predict": 1, **options}, control.aborted)
        self.tokens_read += result["timings"]["prompt_n"]
        return result


def _is_looping(text: str) -> bool:
    """Greedy decoding that has said the same long passage four times will go on saying it."""
    return len(text) >= 1200 and text.count(text[-300:]) >= 4
