"""Parses a workflow's files for it, once for each content. The workflow never writes to the cache itself."""

import base64
import functools
import json
import os
from importlib.util import find_spec
from pathlib import Path

from openprogram import formats
from openprogram.core import full_text
from openprogram.core.protocol import ParseJob
from openprogram.core.text import one_line
from openprogram.core.wire import digest
from openprogram.errors import ToolError
from openprogram.formats.jobs import CACHED_PARSERS, content_key, parse_here
from openprogram.host.state.host_run import HostRun


def parse_once(run: HostRun, job: ParseJob) -> str | None:
    if job.parser not in CACHED_PARSERS:
        raise ToolError(f"There is no parser {job.parser!r}")
    cache = run.journal.parse_cache
    key = digest([_parsers_version(), job.parser, job.arguments, job.key])
    known = cache.get(key, run.id)
    if known is not None or job.data is None:
        return known
    data = base64.b64decode(job.data)
    if content_key(data) != job.key:
        raise ToolError(f"{job.name} came with the key of another file")
    if job.progress:
        run.latch.check()
        run.emit("notice", one_line(job.progress, 300))
    result = json.dumps(run.latch.wait_for(lambda: parse_here(job.parser, job.name, data, *job.arguments)))
    cache.put(key, run.id, result)
    return result


@functools.cache
def _parsers_version() -> str:
    """It changes when our parsers or their libraries do, and when OCR is installed."""
    files = sorted(map(str, Path(formats.__file__).parent.rglob("*.py")))
    libraries = map(find_spec, (*formats.LIBRARIES, *formats.OCR_LIBRARIES))
    files.append(full_text.__file__)
    files += [spec.origin for spec in libraries if spec and spec.origin]
    return digest([(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)])
