"""The secret-looking values in a credential file or a variable."""

import base64
import csv
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from openprogram.secrecy import shapes
from openprogram.secrecy.files import PASSWORD_COLUMN

_SECRET_NAME = re.compile(
    r"secret|token(?!iz)|(?<!by)(?<!com)pass(?!port|enger|ive|through)|pwd|keys?(?![a-z])|auth(?!or)|authorization"
    r"|cred(?!it)|salt|otp|(?<![a-z])(pw|pin|psk)\b|cookie"
)
_NO_SECRET_NAME = re.compile(
    r"(?<![a-z])((sort|partition|primary|foreign|cache|object)_?keys?|url|uri|callback|audience|driver|lifetime)$"
)
_ALL_SECRETS = re.compile(r"secret|passw|keys", re.IGNORECASE)
_PLACE = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,6}(:\d+)?|[\d:.TZ+-]+|[~.]{,2}/[a-z._-]+/.*|arn:.*")
_ABOUT_A_SECRET = re.compile(
    r"(id|sha|hash|commit|digest|version|name|user|file|path|dir|host|port|region|type|method|mode|provider|algorithm"
    r"|ttl|expiry|expires|timeout|length|limit|enabled|header|prefix|scopes?|email|domain|bucket|model|issuer)$"
)
_SHORT_ENDING = re.compile(r"(id|port|host|sha|dir|mode)$")
_WHOLE_ENDING = re.compile(r"(?<![a-z])(user|client|app|key|account|tenant|db|s|uu|gu)?(id|port|host|sha|dir|mode)$")
_LISTED = re.compile(r"""(?<![^\s"'\[>])[^\s"'\[\]{}<>,:=]{8,}+(?!["']?\s?[:=])""")
_LOGIN = re.compile(r"([\w.-]+:)([^\s/]+)@(?:\w+\(|[\w.-]+(?::\d+)?/|[\w.-]+:\d+$)")
_PAIR = re.compile(
    r"""([A-Za-z_][\w.-]{0,80}+)["']?[ \t]*[:=>][ \t]*("(?:\\.|[^"\\\n])*"|'[^'\n]*'|[^\s"'{\[<][^\r\n]*)"""
)
_NETRC = re.compile(r"\b(password|passwd)[ \t]+(\S+)")
_URL = re.compile(r"[a-z][\w+.:-]*://|//", re.IGNORECASE)
_IN_URL = re.compile(r"""(://[^\s/:@]*:)([^\s/]+)@""")
_SETTING = re.compile(r"[\d.,:_+-]{,11}[a-z]{,2}|[~.]{,2}/[\w./-]*|[\w.+-]+@[\w-]+\.[a-z.]+|[|>][+-]?")
_WORD = re.compile(r"[A-Za-z][a-z]{,14}|[A-Z]{,15}|\d+|[a-z]+[_-][a-z]+")
_SYMBOL = re.compile(r"[!#$%^&*?]")
_SHORTEST = 6
_LONGEST = 10_000


class Secret(NamedTuple):
    """A value that could be an ordinary word is a secret only after its `label`, such as "password: "."""

    value: str
    label: str = ""


def in_variable(name: str, value: str) -> Iterator[Secret]:
    if "\n" in value.strip() or value.startswith("{"):
        yield from in_file("", value)
    else:
        yield from _in_pair(name, value.strip(), f"{name}=")


def in_file(name: str, text: str) -> Iterator[Secret]:
    if name.lower().endswith((".csv", ".tsv")):
        yield from _in_table(text)
        return
    lines = [line.strip() for line in text.replace("\\n", "\n").splitlines()]
    for line in lines:
        yield from _in_line(name, line, is_alone=len(lines) == 1)
    yield from _in_pairs(text, are_all_secrets=bool(_ALL_SECRETS.search(name)))
    if _ALL_SECRETS.search(name):
        yield from _in_lists(lines)
    for found in _NETRC.finditer(text if "netrc" in name or "authinfo" in name else ""):
        yield from _in_pair("password", found[2].strip('"'), text[found.start() : found.start(2)])


def forms_of(value: str) -> set[str]:
    """How a value may be written: in JSON, in Python, in CSV, in a URL, or in base64."""
    if re.fullmatch(r"[\w.-]+", value, re.ASCII):
        forms = {value}
    else:
        in_json = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
        twice = {json.dumps(form, ensure_ascii=False)[1:-1] for form in in_json}
        data = value.encode(errors="replace")
        forms = {value, *in_json, *twice, repr(value)[1:-1], quote(data), quote(data, safe=""), quote_plus(data)}
        forms |= {value.replace('"', '""'), json.dumps(value.replace('"', '""'), ensure_ascii=False)[1:-1]}
    if len(value) >= 12:
        whole_groups = value.encode(errors="replace")[: len(value) // 3 * 3]
        forms.add(base64.b64encode(whole_groups).decode())
    return forms


def _in_pairs(text: str, *, are_all_secrets: bool) -> Iterator[Secret]:
    """In a list of passwords, the name before each one may be that of a site."""
    for found in _PAIR.finditer(text):
        name, value = found.groups()
        label = text[found.start() : found.start(2)]
        if value[0] in "\"'":
            label += value[0]
            value = value[1:-1]
            if '\\"' in value or "\\\\" in value:
                yield from _in_pair(name, re.sub(r'\\(["\\])', r"\1", value), label)
        else:
            value = re.split(r"\s+#|</", value)[0].strip()
        if are_all_secrets and not _is_about_a_secret(name) and _mixes_letters_and_digits(value):
            name = "secret"
        yield from _in_pair(name, value, label)
        if len(value) < 1000:  # a connection string, a query, or several settings on a line
            for part in re.split(r"[;&?\s]", value):
                inner, has_value, rest = part.partition("=")
                if has_value and part != value:
                    yield from _in_pair(inner, rest, f"{inner}=")


def _in_lists(lines: list[str]) -> Iterator[Secret]:
    """A file of secrets may have them in a list, in a block or in a sentence."""
    for line in lines:
        if line.startswith("#"):
            continue
        line = _PAIR.sub(lambda pair: "" if _is_about_a_secret(pair[1]) else pair[0], re.sub(r"://\S+", "", line))
        for word in _LISTED.findall(line):
            if _mixes_letters_and_digits(word) and not shapes.UUID.fullmatch(word):
                yield from _in_pair("secret", word, "")


def _in_line(name: str, line: str, *, is_alone: bool) -> Iterator[Secret]:
    """What has no name before it: a line of a key, a URL, an item of a list, or a file's only word."""
    if "pgpass" in name and line.count(":") >= 4:
        label, _, value = line.rpartition(":")
        yield from _in_pair("password", value, f"{label}:")
    elif re.fullmatch(r"[A-Za-z0-9+/]{60,}=*", line) or (is_alone and re.fullmatch(r"[^\s=:]+=*", line)):
        yield from _in_pair("key", line, "")
    elif _URL.match(line) or not _PAIR.search(line):
        for word in line.split():
            yield from _in_pair("", word.strip("\"',"), "")


def _in_pair(name: str, value: str, label: str) -> Iterator[Secret]:
    if _URL.match(value):
        yield from _in_url(value)
        return
    value = re.sub(r"^(Bearer|Basic|Token) ", "", value)
    if not 4 <= len(value) <= _LONGEST or shapes.is_blank(value) or "-----" in value:
        return
    if login := _LOGIN.match(value):  # a database's address with no scheme
        yield from _in_pair("password", login[2], login[1])
    if _is_about_a_secret(name):
        return
    name = name.lower()
    if not _SECRET_NAME.search(name) or _NO_SECRET_NAME.search(name):
        if _is_secret_by_any_name(value):
            yield Secret(value)
    elif _SETTING.fullmatch(value) and not shapes.is_random(value):
        if label and value.isdigit() and len(value) >= _SHORTEST and re.search("pass|pin|secret", name):
            yield Secret(value, label)
    elif len(value) >= _SHORTEST and not (_WORD.fullmatch(value) and len(value) < 16):
        yield Secret(value)
    elif label:
        yield Secret(value, label)


def _is_about_a_secret(name: str) -> bool:
    """`KEY_ID` is, but `KEY_SENDGRID` only happens to end the same way."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool((_WHOLE_ENDING if _SHORT_ENDING.search(name) else _ABOUT_A_SECRET).search(name))


def _mixes_letters_and_digits(value: str) -> bool:
    has_both = re.search(r"\d", value) and re.search("[A-Za-z]{3}", value)
    return bool(has_both) and not (" " in value or _PLACE.fullmatch(value) or re.fullmatch(r"([a-z]+-)+\d", value))


def _is_secret_by_any_name(value: str) -> bool:
    if len(value) < 10 or " " in value or shapes.UUID.fullmatch(value) or _PLACE.fullmatch(value):
        return False
    is_like_a_password = _SYMBOL.search(value) and re.search(r"\d", value) and re.search("[a-z]", value)
    return bool(is_like_a_password) or shapes.is_random(value)


def _in_url(url: str) -> Iterator[Secret]:
    """Its password, and any random part after its host, as a webhook has."""
    if found := _IN_URL.search(url):
        for password in {found[2], unquote(found[2])}:
            yield from _in_pair("password", password, found[1])
    user = re.search(r"//([^/:@]+)@", url)
    rest = re.sub(r"^[^/]*//[^/?]*", "", url)
    for part in (*(user.groups() if user else ()), *re.split(r"[/?&=#:]", rest)):
        if len(part) >= 16 and shapes.is_random(part):
            yield Secret(part)


def _in_table(text: str) -> Iterator[Secret]:
    lines = text.splitlines()
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    rows = csv.reader(lines, delimiter=delimiter)
    try:
        columns = [at for at, name in enumerate(next(rows, [])) if PASSWORD_COLUMN.fullmatch(name.strip())]
        for row in rows:
            for at in columns:
                if at < len(row):
                    for gap in (delimiter, f'"{delimiter}"'):
                        yield from _in_pair("password", row[at], row[at - 1] + gap if at else "")
    except csv.Error:
        return
