"""Has the host parse a file, so that the result is kept for later runs."""

import base64
import functools
import json
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import ParseJob
from openprogram.formats.jobs import content_key

_last_key = functools.lru_cache(1)(content_key)  # each page of a scan names the whole file


def parse_in_host(parser: str, name: str, data: bytes, *arguments: int, progress: str = "") -> Any:
    host = current().host
    job = ParseJob(
        parser, name, (_last_key if parser == "ocr:page" else content_key)(data), arguments, progress=progress
    )
    result = host.parse(job) or host.parse(replace(job, data=base64.b64encode(data).decode()))
    return json.loads(result or "null")
