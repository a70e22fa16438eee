"""Finds the secrets that any text gives away by their form: vendors' tokens, private keys and passwords in URLs.

One pass finds every rule's keywords, and a rule's pattern is tried only near them.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ahocorasick_rs import BytesAhoCorasick, Implementation

from openprogram.secrecy import shapes

Span = tuple[int, int]
_Finder = Callable[[str, int], Iterator[Span]]

_BEFORE = 100  # characters of a token that may come before its keyword
_AFTER = 100
_REST_OF_WORD = re.compile(r"[^\s\"',]{0,8000}")
_SECRET_WORD = re.compile(r"key|token|secret|pass|pwd|auth|cred|://", re.IGNORECASE)

_PREFIXES = ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "sk_", "rk_", "xox", "npm_", "hf_")
_PREFIXED = re.compile(r"(?:(?<![\w-])|(?<=\\[nrt]))[a-z]+[_-]([\w-]{14,})", re.ASCII)
_KEY_NAMES = ("api", "access", "private", "secret", "auth", "signing", "encryption", "account", "master")
_NAMES = (
    *("secret", "token", "password", "passwd", "passphrase", "_pass", "_pwd", "_auth", "secret_key_base"),
    *(f"{name}{gap}key" for name in _KEY_NAMES for gap in ("", "_", "-", " ")),
)
_ASSIGNED = re.compile(
    r"""(?:\\*["'])?\]?[ \t]*(?::=|=>|[:=>]|is\b:?)[ \t]*(?:\\*["'`])?([\w+/.~!#%^*@-]{12,}+=*+)(?![(\[])""", re.ASCII
)
_NAME_IN_CODE = re.compile(r"[a-z_]+\.[A-Za-z_][\w.]*|\w+(Key|Token|Secret|Password)")
_PAGING = re.compile(r"(page|next|continuation|cursor|sync)[_-]?\Z", re.IGNORECASE)
_AUTHORIZATION = re.compile(r"([\w+/.~-]{12,}=*)", re.ASCII)
_URL_PASSWORD = re.compile(r"""[^\s/:@"'\\]{0,100}:([^\s/"'\\`]{4,200})@[\w\[]""")
_KEY_START = re.compile(r"PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_KEY_LINE = re.compile(r"\\+[nr]|(-{4,5} ?(?:END|BEGIN))|([A-Za-z0-9+/]{20,}=*|[A-Za-z0-9+/]+=+(?![\w\"']))")
_MAX_GAP = 150  # characters between two lines of a key: quotes, a search's file name, a header


def searchable(text: str) -> bytes:
    """One byte for each character, in lower case."""
    return text.encode("ascii", "replace").lower()


def find_tokens(text: str, lowered: bytes) -> Iterator[Span]:
    """Where the secrets are. `lowered` is the `searchable` text."""
    index = _index()
    searched: dict[str, int] = {}
    for number, start, end in index.keywords.find_matches_as_indexes(lowered, overlapping=True):
        for at_end, finder in index.finders[number]:
            yield from finder(text, end if at_end else start)
        for rule in index.rules[number]:
            if end + _AFTER // 2 > searched.get(rule.name, 0):
                rest = _REST_OF_WORD.match(text, end + _AFTER)
                searched[rule.name] = rest.end() if rest else len(text)
                yield from rule.find(text, max(start - _BEFORE, 0), searched[rule.name])


@dataclass
class _VendorRule:
    name: str
    keywords: list[str]
    pattern: str
    group: int
    entropy: float

    @functools.cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.ASCII)

    def find(self, text: str, start: int, end: int) -> Iterator[Span]:
        for found in self._compiled.finditer(text, start, end):
            group = self.group or next((number for number, part in enumerate(found.groups(), 1) if part), 0)
            value = found[group]
            if value and self._is_secret(value, text[found.start() : found.start(group)]):
                yield found.span(group)

    def _is_secret(self, value: str, label: str) -> bool:
        if shapes.entropy(value) < min(self.entropy, 3.0) or value.endswith("EXAMPLE"):
            return False
        if len(label) > 3:  # the value has no form of its own, and is known by a vendor's name before it
            return bool(_SECRET_WORD.search(label)) and shapes.is_random(value)
        return not shapes.is_blank(value) and not re.fullmatch(r"[a-z_.-]+|[A-Z_]*_[A-Z_]*", value)


def _prefixed(text: str, start: int) -> Iterator[Span]:
    """A well-known kind of token, of any length, since it may have been cut short."""
    found = _PREFIXED.match(text, start)
    if found and shapes.is_random(found[1]):
        yield found.span()


def _assigned(text: str, end: int) -> Iterator[Span]:
    found = _ASSIGNED.match(text, end + text.startswith(" is", end))
    if not found:
        return
    value = found[1].rstrip(".")
    name = text[max(end - 20, 0) : end].lower()
    if name.endswith("token") and _PAGING.search(name.removesuffix("token")):
        return
    if _NAME_IN_CODE.fullmatch(value) or (shapes.UUID.fullmatch(value) and not name.endswith(("key", "secret"))):
        return
    if shapes.is_random(value) and not value.endswith(("EXAMPLE", "EXAMPLEKEY")):
        yield found.start(1), found.start(1) + len(value)


def _authorization(text: str, end: int) -> Iterator[Span]:
    found = _AUTHORIZATION.match(text, end)
    if found and shapes.is_random(found[1]):
        yield found.span(1)


def _url_password(text: str, end: int) -> Iterator[Span]:
    found = _URL_PASSWORD.match(text, end)
    if found and not shapes.is_blank(found[1]) and not re.fullmatch(r"[a-z]{,11}|[A-Z_]+", found[1]):
        yield found.span(1)


def _private_key(text: str, start: int) -> Iterator[Span]:
    """Each line by itself, so that a key is found however it is quoted, and its text keeps its line numbers."""
    header = _KEY_START.match(text, start)
    if not header or "BEGIN" not in text[max(start - 30, 0) : start]:
        return
    reached = header.end()
    for found in _KEY_LINE.finditer(text, reached, reached + 50_000):
        if found[1] or found.start() - reached > _MAX_GAP:
            return
        if found[2] and (len(found[2]) >= 60 or shapes.is_random(found[2])):
            reached = found.end()
            yield found.span(2)


_OWN_RULES: tuple[tuple[tuple[str, ...], bool, _Finder], ...] = (
    # Keywords, whether the finder starts at the keyword's end, and the finder.
    (_PREFIXES, False, _prefixed),
    (("private key",), False, _private_key),
    (_NAMES, True, _assigned),
    (("bearer ", "basic ", ": token "), True, _authorization),
    (("://",), True, _url_password),
)


@dataclass(frozen=True)
class _Index:
    """`finders` and `rules` have an entry for each of the keywords."""

    keywords: BytesAhoCorasick
    finders: list[list[tuple[bool, _Finder]]]
    rules: list[list[_VendorRule]]


@functools.cache
def _index() -> _Index:
    finders = defaultdict(list)
    for keywords, at_end, finder in _OWN_RULES:
        for keyword in keywords:
            finders[keyword].append((at_end, finder))
    rules = defaultdict(list)
    for fields in json.loads(Path(__file__).with_name("token_rules.json").read_bytes()):
        rule = _VendorRule(**fields)
        for keyword in rule.keywords:
            rules[keyword].append(rule)
    words = list(finders | rules)
    automaton = BytesAhoCorasick(list(map(searchable, words)), implementation=Implementation.DFA)
    return _Index(automaton, [finders[word] for word in words], [rules[word] for word in words])
