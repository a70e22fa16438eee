"""The mask that stands for a secret. It is worked out from the secret alone, so it is the same in every run."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping

from openprogram.secrecy.values import forms_of

PREFIX = "MASKED_SECRET_"
MASK = re.compile(rf"{PREFIX}(\d{{1,6}})_[0-9a-f]{{8}}")

_WORD_START = re.compile(r"(?<![A-Za-z0-9])\S")
_MARKDOWN_CELL = re.compile(r"(?<=\| )[^|\n]+(?= \|)")
_VALUE = re.compile(r"""(?:"((?:\\.|""|[^"\\\n])*+)"|'([^'\n]*+)'|([^\s"',:=][^\s,]*+(?<!:)))""")


def mask_of(secret: str) -> str:
    """Its length and a short hash, which are enough to find it again in a text that holds it."""
    tag = hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{PREFIX}{len(secret)}_{tag}"


def masks_in(texts: Iterable[str]) -> set[str]:
    return {found[0] for text in texts if PREFIX in text for found in MASK.finditer(text)}


def secrets_behind(masks: Iterable[str], source: str) -> dict[str, str]:
    """The secret of each mask, if `source` holds it."""
    wanted = set(masks)
    lengths = {int(mask.split("_")[-2]) for mask in wanted}
    found = {}
    for length in lengths:
        left = {mask for mask in wanted if mask.startswith(f"{PREFIX}{length}_")}
        likely_starts = (word.start() for word in _WORD_START.finditer(source))
        for start in itertools.chain(likely_starts, range(len(source) - length + 1)):
            candidate = source[start : start + length]
            if (mask := mask_of(candidate)) in left:
                found[mask] = candidate
                left.remove(mask)
                if not left:
                    break
    return found


def escaped_secrets_behind(masks: Iterable[str], source: str, *, as_written: bool, is_csv: bool) -> dict[str, str]:
    """The same for a secret that the model's prompt escaped in one way, and `source` in another.

    It is given `as_written` in the source, or else with no escapes.
    """
    wanted = set(masks)
    found = {}
    values = set(_VALUE.findall(source.replace('="', ' "').replace("='", " '")))
    values.update(("", "", cell) for cell in _MARKDOWN_CELL.findall(source))
    for quoted, single, bare in values:
        for written in {quoted, single, bare, bare.partition("=")[2]}:
            if not re.search(r"[^\w.-]", written, re.ASCII):
                continue
            readings = [written]
            if quoted and is_csv:
                readings.append(written.replace('""', '"'))
            elif quoted:
                with contextlib.suppress(ValueError):
                    readings.append(json.loads(f'"{written}"'))
            for value in readings:
                for mask in wanted.intersection(map(mask_of, forms_of(value))):
                    found[mask] = written if as_written else value
    return found


def unmasked(text: str, secrets: Mapping[str, str]) -> str:
    return MASK.sub(lambda found: secrets.get(found[0], found[0]), text) if secrets else text


def restored(text: str, source: str) -> str:
    """The text, with those secrets put back that came from `source`."""
    return unmasked(text, secrets_behind(masks_in([text]), source))
