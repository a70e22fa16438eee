"""Get a model's GGUF file: consent, download from the publisher, and one conversion into the user's cache."""

import io
import os
import shutil
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openprogram.core.network import proxy_for, setup_problem, trusted_certificates, without_proxy_passwords
from openprogram.core.settings import cache_folder
from openprogram.errors import Cancelled, Refused
from openprogram.models.base import Control
from openprogram.models.endpoints import key_offer

_FORMAT = 1  # raise this when the conversion changes
_SOURCES = ["*.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_EMBEDDER_FILES = ("model.safetensors", "config.json", "tokenizer.json")
_GB = 1e9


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
    from huggingface_hub.constants import HF_HUB_CACHE

    hub = Path(HF_HUB_CACHE)
    blobs = (hub / f"models--{model.repository.replace('/', '--')}" / "blobs").glob("*")
    missing = max(0.0, model.download_gb - sum(blob.stat().st_size for blob in blobs if not blob.suffix) / _GB)
    needed: dict[int, float] = {}
    for folder, size, variable in ((hub, missing, "HF_HOME"), (model.file.parent, model.file_gb, "XDG_CACHE_HOME")):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        disk = existing.stat().st_dev
        needed[disk] = needed.get(disk, 0) + size
        free = shutil.disk_usage(existing).free / _GB
        if free < needed[disk]:
            raise Refused(
                f"{model.name} needs {needed[disk]:.1f} GB on the disk of {folder}, which has {free:.1f} GB free. "
                f"Make room, or point {variable} at another disk"
            )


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
            _stop_if_aborted(control)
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
    from tqdm import tqdm

    control.on_notice(f"Downloading {model.repository} ({model.download_gb} GB), once")
    folder: Future[str] = Future()
    report = _progress_notices("Downloading", 20, control)

    class SilentBar(tqdm):  # type: ignore[misc]
        """In a pipe, or under a run's live tree, the library's redrawn bar would be litter."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **options: Any) -> None:
            if self.unit == "B" and self.n:
                report(self.n / _GB / model.download_gb)

    def fetch() -> None:
        bar = None if sys.stderr is sys.__stderr__ and sys.stderr and sys.stderr.isatty() else SilentBar
        try:
            _mend_client()
            folder.set_result(snapshot_download(model.repository, allow_patterns=_SOURCES, tqdm_class=bar))
        except Exception as error:
            folder.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()  # the library's download cannot be interrupted
    while not wait([folder], timeout=0.25).done:
        _stop_if_aborted(control)
    if error := folder.exception():
        problem = setup_problem(error) or f"{without_proxy_passwords(str(error))}. Check the connection and try again"
        raise Refused(f"{model.repository} could not be downloaded: {problem}")
    return Path(folder.result())


def _mend_client() -> None:
    """The library's client cannot be made if any proxy variable is in a form that it does not know, such as socks://."""
    import httpx2
    from huggingface_hub import constants, get_session, set_client_factory
    from huggingface_hub.utils._http import hf_request_event_hook

    def client() -> httpx2.Client:
        return httpx2.Client(
            proxy=proxy_for(constants.ENDPOINT),
            trust_env=False,
            verify=trusted_certificates(),
            event_hooks={"request": [hf_request_event_hook]},  # it keeps HF_HUB_OFFLINE
            follow_redirects=True,
            timeout=None,
        )

    try:
        get_session()
    except (ValueError, httpx2.InvalidURL):
        set_client_factory(client)


def _convert(model: Published, source: Path, control: Control) -> None:
    from openprogram.embedded.engine.convert import convert

    report = _progress_notices(f"Converting {model.name}, once", 4, control)

    def on_progress(share: float) -> None:
        _stop_if_aborted(control)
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


def _progress_notices(label: str, steps: int, control: Control) -> Callable[[float], None]:
    """A function that takes the share done, and gives notice of each new step."""
    last_step = -1

    def report(share: float) -> None:
        nonlocal last_step
        step = min(steps, int(share * steps))
        if step > last_step:
            last_step = step
            control.on_notice(f"{label} [{'#' * (20 * step // steps):.<20}] {step / steps:.0%}")

    return report


def _stop_if_aborted(control: Control) -> None:
    if control.aborted.is_set():
        raise Cancelled("The request was abandoned")
