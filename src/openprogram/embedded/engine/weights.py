"""Get a model's GGUF file: consent, download from the publisher, and one conversion into the user's cache."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openprogram.core.settings import cache_folder
from openprogram.embedded.engine import hub
from openprogram.errors import Refused
from openprogram.models.base import Control
from openprogram.models.endpoints import key_offer

_FORMAT = 1  # raise this when the conversion changes
_SOURCES = ["*.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_EMBEDDER_FILES = ("model.safetensors", "config.json", "tokenizer.json")


@dataclass(frozen=True)
class Published:
    """A model on Hugging Face, with the sizes of its download and of its converted file."""

    repository: str
    download_gb: float
    file_gb: float

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def file(self) -> Path:
        return cache_folder() / "models" / f"{self.name}-v{_FORMAT}.gguf"


DEFAULT = Published("HuggingFaceTB/SmolLM3-3B", download_gb=6.2, file_gb=1.9)
ENGLISH_EMBEDDER = Published("sentence-transformers/all-MiniLM-L6-v2", download_gb=0.09, file_gb=0)
MULTILINGUAL_EMBEDDER = Published("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 0.48, file_gb=0)


def check_file(file: Path) -> None:
    try:
        with file.open("rb") as stream:
            magic = stream.read(4)
    except OSError as error:
        raise Refused(f"The model file {file} cannot be read: {error.strerror}") from None
    if magic != b"GGUF":
        raise Refused(f"{file} is not a GGUF file. local:FILE.gguf takes a model in llama.cpp's format")


def ask_consent(model: Published) -> None:
    need = f"No model is set, and the embedded one ({model.name}) needs a download of {model.download_gb} GB."
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        offer = key_offer()
        offer_line = f"{offer}.\n" if offer else ""
        print(f"{need}\n{offer_line}Download it now? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise Refused(f"{need} Agree with --model local, or name another, such as --model openai:NAME")


def check_space(model: Published) -> None:
    folder = hub.hub_folder()
    blobs = (folder / f"models--{model.repository.replace('/', '--')}" / "blobs").glob("*")
    missing = max(0.0, model.download_gb - sum(blob.stat().st_size for blob in blobs if not blob.suffix) / hub.GB)
    hub.require_room(model.name, [(folder, missing, "HF_HOME"), (model.file.parent, model.file_gb, "XDG_CACHE_HOME")])


def obtain(model: Published, control: Control) -> Path:
    """The model's file, made now if need be. It appears whole or not at all."""
    if model.file.exists():
        return model.file
    from filelock import FileLock, Timeout

    try:
        model.file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(model.file.with_suffix(".lock"))
        waiting = False
        while not lock.is_locked:
            hub.stop_if_aborted(control)
            try:
                lock.acquire(timeout=1, poll_interval=0.25)
            except Timeout:
                if not waiting:
                    control.on_notice(f"Waiting while {model.name} is prepared")
                waiting = True
        try:
            if not model.file.exists():
                _convert(model, _download(model, control), control)
        finally:
            lock.release()
    except OSError as error:
        raise Refused(f"{model.name} cannot be stored in {model.file.parent}: {error}") from None
    return model.file


def folder_of(model: Published, control: Control, *, may_download: bool) -> Path | None:
    """The folder of a model that is used as it was published. None if it is not there and may not be fetched."""
    from huggingface_hub import try_to_load_from_cache

    files = [try_to_load_from_cache(model.repository, name) for name in _EMBEDDER_FILES]
    if all(isinstance(file, str) for file in files):
        return Path(str(files[0])).parent
    return _download(model, control) if may_download else None


def _download(model: Published, control: Control) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(bar: Any) -> str:
        return snapshot_download(model.repository, allow_patterns=_SOURCES, tqdm_class=bar)

    return Path(hub.download(model.repository, model.download_gb, fetch, control))


def _convert(model: Published, source: Path, control: Control) -> None:
    from openprogram.embedded.engine.convert import convert

    report = hub.progress_notices(f"Converting {model.name}, once", 4, control)

    def on_progress(share: float) -> None:
        hub.stop_if_aborted(control)
        report(share)

    partial = model.file.with_suffix(".partial")
    try:
        convert(source, partial, on_progress)
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        partial.replace(model.file)
    except (ValueError, KeyError) as error:
        raise Refused(f"The download cannot be converted ({error}). Delete {source.parents[1]} and try again") from None
    finally:
        partial.unlink(missing_ok=True)
