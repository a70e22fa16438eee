"""Run a package's uncommitted code where it can do no harm: in a worker, in a throwaway workspace."""

import contextlib
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.packages import Bundle
from openprogram.worker.launch import start_worker

DEFAULT_SECONDS = 300
_MAX_REPORT_BYTES = 2**24
_MAX_OUTPUT_BYTES = 2**16


@dataclass(frozen=True)
class ConfinedResult:
    """The JSON object that the program gave as its report (empty if none), and the end of what it printed."""

    report: dict[str, Any]
    output: str


def run_confined(program: str, bundle: Bundle, name: str, settings: Settings, job: object = None) -> ConfinedResult:
    """Run a module of `confined` in a copy of the package. It has none of the user's permissions."""
    with tempfile.TemporaryDirectory(prefix="openprogram-", ignore_cleanup_errors=True) as scratch:
        root = Path(scratch, "root").resolve()
        workspace = Path(scratch, "workspace").resolve()
        import_paths = bundle.unpack(root)
        bundle.snapshots[name].write(workspace)
        own = Settings(workspace=str(workspace), allow=("write",), env=settings.env, no_sandbox=settings.no_sandbox)
        sandbox.check(own)
        seconds = settings.timeout or DEFAULT_SECONDS
        # By path, since `-m` would first import this host package.
        argv = [str(Path(__file__).resolve().parent / "confined" / f"{program}.py"), name]
        with start_worker(own, argv, import_paths) as worker, ThreadPoolExecutor(2) as readers:
            report = readers.submit(_tail, worker.stdout, _MAX_REPORT_BYTES)
            output = readers.submit(_tail, worker.stderr, _MAX_OUTPUT_BYTES)
            try:
                with contextlib.suppress(BrokenPipeError), worker.stdin:
                    worker.stdin.write(json.dumps(job).encode())
                code = worker.wait(seconds)
                note = f"\nThe worker ended with exit code {code}." if code else ""
            except subprocess.TimeoutExpired:
                note = f"\nStopped after {seconds:g} seconds. Allow more with --timeout."
            finally:
                worker.kill()
    text = (output.result() + note).replace(f"{root}/workflows/", "").strip()
    try:
        parsed = json.loads(report.result())
    except (ValueError, RecursionError):
        parsed = None
    if note or not isinstance(parsed, dict):
        return ConfinedResult({}, text)
    return ConfinedResult(parsed, text)


def _tail(stream: IO[bytes], limit: int) -> str:
    kept = b""
    while chunk := stream.read(limit):
        kept = (kept + chunk)[-limit:]
    return kept.decode(errors="replace")
