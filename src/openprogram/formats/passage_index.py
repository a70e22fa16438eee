"""Builds the full-text index of `find_passages`. It runs in the parser process."""

import base64
import gzip
import io
import json
from contextlib import closing

from openprogram.core.full_text import index_of


def build(data: bytes) -> str:
    """From gzipped lines of JSON, each a passage's text, to an SQLite database in base64."""
    with gzip.open(io.BytesIO(data)) as lines, closing(index_of(([json.loads(line)] for line in lines), 1)) as index:
        return base64.b64encode(index.serialize()).decode()
