"""The provider for `local`, `local:FILE.gguf` and `local:OWNER/REPO/FILE.gguf`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from openprogram.core.extras import require_extra
from openprogram.core.protocol import ModelInfo, ModelRequest, Reply
from openprogram.embedded.engine import weights
from openprogram.embedded.engine.named import Named
from openprogram.errors import ModelError, ProviderUnavailable, Refused
from openprogram.host.state.limits import start_thread
from openprogram.models.base import Control
from openprogram.models.structured import boxed, unboxed

CONTEXT_TOKENS = 16384


class LocalProvider:
    """`named` says that the user asked for this model, which is consent to its download."""

    def __init__(self, path: str | None, named: bool) -> None:
        self._on_hub = Named.of(path) if path else None
        self._file = Path(path).expanduser().resolve() if path and not self._on_hub else None
        self._may_download = named
        name = f"local:{self._on_hub or self._file}" if path else "local"
        self.info = ModelInfo(name, CONTEXT_TOKENS, embedded=True)

    def check(self) -> None:
        require_extra("local", "The embedded model")
        if self._file:
            weights.check_file(self._file)
        elif self._on_hub:
            if not self._on_hub.file:
                self._on_hub.size_gb(Control())
        elif not weights.DEFAULT.file.exists():
            if not self._may_download:
                weights.ask_consent(weights.DEFAULT)
                self._may_download = True
            weights.check_space(weights.DEFAULT)

    def load_early(self, control: Control) -> None:
        """Begin to load a model that is on the disk, while the caller gets its first request ready."""
        with suppress(Refused):  # that request meets it again, and may have a fallback
            require_extra("local", "The embedded model")
            from openprogram.embedded.engine.engine import Engine

            file = self._on_hub.file if self._on_hub else self._file or weights.DEFAULT.file
            if file and file.exists():
                start_thread(lambda: Engine.shared(file, CONTEXT_TOKENS).load(control))

    def is_priced(self) -> bool:
        return True

    def complete(self, request: ModelRequest, control: Control) -> Reply:
        from openprogram.embedded.engine import tool_use
        from openprogram.embedded.engine.engine import Engine

        if any(message.images for message in request.messages):
            raise ModelError("The embedded model cannot see pictures. Choose one that can with --model")
        try:
            self.check()
            if request.similarity:
                return self._compare(request, control)
            engine = Engine.shared(self._obtain(control), CONTEXT_TOKENS)
        except Refused as error:
            raise ProviderUnavailable(str(error)) from None
        if engine.session is None and request.role != "work":  # the server loads on one core, which leaves another
            start_thread(lambda: _load_embedder(control))
        if request.tools or any(message.tool_calls for message in request.messages):
            return tool_use.complete(request, control, engine.complete)
        if request.schema is None or request.schema.get("type") in ("object", "array"):
            return engine.complete(request, control)
        # Told to give JSON, the model starts an object. Held to a bare number instead, it says any number at all.
        reply = engine.complete(boxed(request), control)
        return replace(reply, text=unboxed(request, reply.text))

    def _obtain(self, control: Control) -> Path:
        if self._on_hub is None:
            return self._file or weights.obtain(weights.DEFAULT, control)
        file = self._on_hub.obtain(control)
        weights.check_file(file)
        return file

    def _compare(self, request: ModelRequest, control: Control) -> Reply:
        """The English embedding model is the better one for English, so it gets all text that is plain ASCII."""
        from openprogram.embedded.engine.embeddings import compare

        text = request.messages[-1].text
        model = weights.ENGLISH_EMBEDDER if text.isascii() else weights.MULTILINGUAL_EMBEDDER
        try:
            folder = weights.folder_of(model, control, may_download=not self._file)
        except Refused as error:
            return Reply("none", cost=0.0, warnings=(f"Plans and routes may be less accurate: {error}",))
        if folder is None:
            return Reply("none", cost=0.0)
        scores = compare(folder, text, request.choices)
        return Reply(max(scores, key=scores.__getitem__), probabilities=scores, cost=0.0)

    def close(self) -> None:
        """The server stays warm for the next Runtime, and ends with this process."""


def _load_embedder(control: Control) -> None:
    """Nobody waits for this. After an error, the first request for the model meets it again, and reports it."""
    from openprogram.embedded.engine.embeddings import compare

    if folder := weights.folder_of(weights.ENGLISH_EMBEDDER, control, may_download=False):
        compare(folder, "", ())
