"""Replaces the secrets in a text with their masks."""

import functools
import os
from collections.abc import Iterator

from ahocorasick_rs import BytesAhoCorasick

from openprogram.core.settings import Settings
from openprogram.secrecy import diffs, values
from openprogram.secrecy.inventory import inventory_of
from openprogram.secrecy.masks import MASK, mask_of
from openprogram.secrecy.tokens import Span, find_tokens, searchable
from openprogram.secrecy.values import Secret

_REMEMBERED_TEXTS = 20_000
_REMEMBERED_CHARACTERS = 16 << 20


class Masker:
    """Masks tokens, and the `known` secrets. A conversation's earlier turns are searched only once."""

    def __init__(self, known: frozenset[Secret] = frozenset()) -> None:
        self.known = known
        self._forms = [(label, form) for value, label in known for form in values.forms_of(value)]
        self._finder = BytesAhoCorasick([searchable(label + form) for label, form in self._forms]) if known else None
        self._masked: dict[int, str | None] = {}  # by the text's hash; None for a text with no secret
        self._characters = 0

    def mask(self, text: str) -> str:
        key = hash(text)
        try:
            return self._masked[key] or text
        except KeyError:
            masked = self._replace(text)
        self._characters += len(masked or "")
        if len(self._masked) > _REMEMBERED_TEXTS or self._characters > _REMEMBERED_CHARACTERS:
            self._masked.clear()
            self._characters = 0
        self._masked[key] = masked
        return masked or text

    def find(self, text: str) -> list[Span]:
        """Where the secrets are, in order. Two that overlap count as one."""
        lowered = searchable(text)
        found = list(find_tokens(text, lowered))
        if self._finder:
            found += self._find_known(self._finder, text, lowered)
        if diffs.HEADER in text and (changed := frozenset(diffs.in_diffs(text)) - self.known):
            found += Masker(changed).find(text.replace(diffs.HEADER, " " * len(diffs.HEADER)))
        if not found:
            return found
        masked = {at for mask in MASK.finditer(text) for at in range(*mask.span())}
        apart: list[Span] = []
        for start, end in sorted(found):
            if masked and not masked.isdisjoint(range(start, end)):
                continue
            if not apart or start >= apart[-1][1]:
                apart.append((start, end))
            elif end > apart[-1][1]:
                apart[-1] = (apart[-1][0], end)
        return apart

    def _find_known(self, finder: BytesAhoCorasick, text: str, lowered: bytes) -> Iterator[Span]:
        for number, start, end in finder.find_matches_as_indexes(lowered, overlapping=True):
            label, form = self._forms[number]
            is_part_of_a_word = label and text[end : end + 1].isalnum()
            if text.startswith(label + form, start) and not is_part_of_a_word:
                yield start + len(label), end

    def _replace(self, text: str) -> str | None:
        pieces = []
        reached = 0
        for start, end in self.find(text):
            pieces += [text[reached:start], mask_of(text[start:end])]
            reached = end
        return "".join([*pieces, text[reached:]]) if pieces else None


def variable_secrets(settings: Settings) -> frozenset[Secret]:
    """Those of the variables that `--env` passes."""
    return frozenset(secret for name in settings.env for secret in values.in_variable(name, os.environ.get(name, "")))


def known_secrets(settings: Settings, *, fresh: bool = True) -> frozenset[Secret]:
    """Those of a run's variables and credential files. Unless `fresh`, a very recent look at the files will do."""
    grants = settings.grants
    places = (os.path.realpath(settings.workspace), *grants.values("read"), *grants.values("write"))
    return inventory_of(places).secrets(fresh=fresh) | variable_secrets(settings)


masker_of = functools.lru_cache(maxsize=8)(Masker)
