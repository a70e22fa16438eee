"""A run's secrets, and its model requests without them."""

import contextlib
import json
import operator
import threading
from dataclasses import replace
from pathlib import Path

import msgspec

from openprogram.core.protocol import Message, ModelRequest, ToolCall, ToolSpec
from openprogram.core.settings import Settings
from openprogram.core.wire import dumps, load
from openprogram.journal import Journal, Run
from openprogram.secrecy.data import masked_data, with_texts_changed
from openprogram.secrecy.masker import Masker, known_secrets, masker_of, variable_secrets
from openprogram.secrecy.masks import mask_of, masks_in, secrets_behind
from openprogram.secrecy.values import Secret, forms_of

_MASKS_FILE = "variable-masks"


class RequestMasker:
    """A request is masked only as it is sent. Its record's key is that of the request as the workflow made it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._masker: Masker | None = None
        self._settings: Settings | None = None
        self._is_stale = False

    def look_again(self) -> None:
        """Call this after a command, which may have made a credential file."""
        self._is_stale = True

    def masked(self, request: ModelRequest, settings: Settings) -> ModelRequest:
        masker = self._current(settings)
        messages = tuple(_masked_message(message, masker) for message in request.messages)
        if any(map(operator.is_not, messages, request.messages)):
            request = replace(request, messages=messages)
        if request.tools or request.schema:
            request = _with_masked_definitions(request, masker)
        return request

    def _current(self, settings: Settings) -> Masker:
        """What a file held earlier stays secret."""
        with self._lock:
            if self._masker is None or self._is_stale or self._settings is not settings:
                fresh, self._is_stale = self._is_stale, False
                earlier = self._masker.known if self._masker else frozenset()
                self._masker = masker_of(earlier | known_secrets(settings, fresh=fresh))
                self._settings = settings
            return self._masker


def _masked_message(message: Message, masker: Masker) -> Message:
    text = masker.mask(message.text)
    is_changed = text is not message.text
    for call in message.tool_calls:
        is_changed = is_changed or masker.mask(call.arguments) is not call.arguments
    if not is_changed:
        return message
    calls = tuple(ToolCall(call.id, call.name, masker.mask(call.arguments)) for call in message.tool_calls)
    return replace(message, text=text, tool_calls=calls)


def _with_masked_definitions(request: ModelRequest, masker: Masker) -> ModelRequest:
    """A tool's default value or its description may hold a secret, and so may a reply's schema."""
    definitions = (request.tools, request.schema)
    with contextlib.suppress(UnicodeError, TypeError, OverflowError):  # the quick way does not take all data
        text = msgspec.json.encode(definitions).decode()
        if masker.mask(text) is text:
            return request
    tools, schema = masked_data(json.loads(dumps(definitions)), masker)
    return replace(request, tools=tuple(load(ToolSpec, tool) for tool in tools), schema=schema)


def remember_variables(journal: Journal, run: Run) -> None:
    """Store the masks of the run's variables, which may be unset or different by the time that it is exported."""
    masks = {mask_of(form) for value, label in variable_secrets(run.settings) if not label for form in forms_of(value)}
    if masks and (new := masks - _stored_masks(journal, run)):
        path = _masks_path(journal, run)
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("a") as file:
                file.writelines(f"{mask}\n" for mask in sorted(new))


def masker_for_stored(journal: Journal, run: Run, data: object) -> Masker:
    """For `data` that was taken from a stored run."""
    known = known_secrets(run.settings)
    forgotten = _stored_masks(journal, run) - {mask_of(form) for value, _ in known for form in forms_of(value)}
    texts: dict[str, str] = {}
    if forgotten:
        with_texts_changed(data, lambda text, _: texts.setdefault(text, text))
    return Masker(known | set(map(Secret, secrets_behind(forgotten, "\n".join(texts)).values())))


def _stored_masks(journal: Journal, run: Run) -> set[str]:
    try:
        return masks_in([_masks_path(journal, run).read_text()])
    except OSError:
        return set()


def _masks_path(journal: Journal, run: Run) -> Path:
    return journal.run_folder(run.id) / _MASKS_FILE
