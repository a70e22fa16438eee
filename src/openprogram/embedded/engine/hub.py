"""Downloads from Hugging Face: room on the disk, progress, and a way to stop."""

import io
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar

from openprogram.core.network import proxy_for, setup_problem, trusted_certificates, without_proxy_passwords
from openprogram.errors import Cancelled, Refused
from openprogram.models.base import Control

T = TypeVar("T")

GB = 1e9


def hub_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def require_room(name: str, needs: Sequence[tuple[Path, float, str]]) -> None:
    """Each need is a folder, its gigabytes, and the variable that moves it."""
    needed: dict[int, float] = {}
    for folder, size, variable in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        disk = existing.stat().st_dev
        needed[disk] = needed.get(disk, 0) + size
        free = shutil.disk_usage(existing).free / GB
        if free < needed[disk]:
            raise Refused(
                f"{name} needs {needed[disk]:.1f} GB on the disk of {folder}, which has {free:.1f} GB free. "
                f"Make room, or point {variable} at another disk"
            )


def download(name: str, size_gb: float, fetch: Callable[[Any], T], control: Control) -> T:
    """Say the size, and then call `fetch` with the class of its progress bar."""
    from tqdm import tqdm

    control.on_notice(f"Downloading {name} ({size_gb:.{1 if size_gb >= 1 else 2}f} GB), once")
    report = progress_notices("Downloading", 20, control)

    class SilentBar(tqdm):  # type: ignore[misc]
        """In a pipe, or under a run's live tree, the library's redrawn bar would be litter."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **options: Any) -> None:
            if self.unit == "B" and self.n and size_gb:
                report(self.n / GB / size_gb)

    bar = None if sys.stderr is sys.__stderr__ and sys.stderr and sys.stderr.isatty() else SilentBar
    return ask_hub(name, lambda: fetch(bar), control)


def ask_hub(name: str, call: Callable[[], T], control: Control) -> T:
    """Make a call of the library in a thread, since it cannot be interrupted."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            _mend_client()
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not wait([outcome], timeout=0.25).done:
        stop_if_aborted(control)
    if error := outcome.exception():
        raise Refused(f"{name} could not be downloaded: {_problem(error)}")
    return outcome.result()


def _problem(error: BaseException) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status == 404:
        return "Hugging Face has no such file. Check its name, in which case counts"
    if status in (401, 403):
        return (
            f"Hugging Face answered {status}. Check the name. "
            "If the model is private or gated, accept its terms there and set HF_TOKEN"
        )
    return setup_problem(error) or f"{without_proxy_passwords(str(error))}. Check the connection and try again"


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


def progress_notices(label: str, steps: int, control: Control) -> Callable[[float], None]:
    """A function that takes the share done, and gives notice of each new step."""
    last_step = -1

    def report(share: float) -> None:
        nonlocal last_step
        step = min(steps, int(share * steps))
        if step > last_step:
            last_step = step
            control.on_notice(f"{label} [{'#' * (20 * step // steps):.<20}] {step / steps:.0%}")

    return report


def stop_if_aborted(control: Control) -> None:
    if control.aborted.is_set():
        raise Cancelled("The request was abandoned")
