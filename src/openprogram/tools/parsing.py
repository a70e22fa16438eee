"""Has the host parse a file, so that the result is kept for later runs."""

import base64
import json
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import ParseJob
from openprogram.formats.jobs import content_key


def parse_in_host(parser: str, name: str, data: bytes, *arguments: int, progress: str = "") -> Any:
    host = current().host
    job = ParseJob(parser, name, content_key(data), arguments, progress=progress)
    result = host.parse(job) or host.parse(replace(job, data=base64.b64encode(data).decode()))
    return json.loads(result or "null")
