"""Text to and from the bytes of a file, in whatever encoding the file has."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass

from openprogram.errors import ToolError

Warn = Callable[[str], None] | None

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# With all that chardet knows, it takes English with one dash for Esperanto in ISO-8859-3.
_ORDINARY = (
    "utf-8",
    *("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949"),
    *(f"cp{number}" for number in (874, *range(1250, 1259), 850, 866)),
    *("iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u", "mac-roman"),
)
_TIE, _DOUBTFUL = 0.015, 0.1  # in chardet's confidence


class NotText(ToolError):
    """The file is binary, and no document."""


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    byte_order_mark: bytes = b""

    def encode(self, file: str, text: str) -> bytes:
        try:
            return self.byte_order_mark + text.encode(self.name)
        except UnicodeEncodeError as error:
            if self.name == "utf-8":
                raise ToolError(f"The text for {file} has a character that UTF-8 cannot hold: {error.reason}") from None
            raise ToolError(
                f"{file} is in {self.name}, which cannot hold {text[error.start]!r}. "
                'To convert the file, call write_file with encoding="utf-8"'
            ) from None


def decode(name: str, data: bytes, warn: Warn = None, encoding: str | None = None) -> str:
    """The text of the file `name`, without a byte-order mark and with "\\n" for every line end."""
    return plain_line_ends(decode_exactly(name, data, warn, encoding)[0])


def decode_exactly(name: str, data: bytes, warn: Warn = None, encoding: str | None = None) -> tuple[str, Encoding]:
    """The text with its own line ends, and the encoding that gives the bytes back."""
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"") if data[:1] >= b"\xef" else b""
    if mark or encoding:
        found = Encoding(_BYTE_ORDER_MARKS[mark], mark) if mark else named(encoding or "")
    else:
        if b"\0" not in data:
            try:
                return data.decode(), UTF_8
            except UnicodeDecodeError:
                pass
        found = UTF_8 if _is_damaged_utf_8(data) else _detect(name, data, warn)
    try:
        text = data[len(mark) :].decode(found.name)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{name} is {found.name} text with a bad byte on line {line}"
        if encoding or not warn:
            raise ToolError(f"{problem}. If it is in another encoding, pass encoding=") from None
        warn(f"{problem}. Bad bytes were read as \ufffd")
        text = data[len(mark) :].decode(found.name, "replace")
    if "\0" in text:
        raise NotText(f"{name} is not text or a document: it has NUL bytes")
    return text, found


def named(encoding: str) -> Encoding:
    try:
        "".encode(encoding)
    except LookupError:
        raise ToolError(f'{encoding!r} is not a text encoding. Give one such as encoding="cp1252"') from None
    return Encoding(codecs.lookup(encoding).name)


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def best_guess(data: bytes) -> tuple[str | None, bool]:
    """The encoding, or None for binary data, and whether that is doubtful. This runs in the parser process."""
    import chardet

    ranked = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data), compat_names=False, include_encodings=_ORDINARY
    )
    best, score = ranked[0]["encoding"], ranked[0]["confidence"]
    western = next((guess["confidence"] for guess in ranked if guess["encoding"] == "cp1252"), None)
    if western is not None and score - western < _TIE:  # a few accents fit many encodings, and this is the commonest
        return "cp1252", western < 0.9 * score
    # An edit must not add characters that the program which saved the file cannot read.
    narrower = "gbk" if best == "gb18030" else "cp1252"
    is_same = best is not None and data.decode(narrower, "replace") == data.decode(best, "replace")
    return narrower if is_same else best, score < _DOUBTFUL


def _is_damaged_utf_8(data: bytes) -> bool:
    """Whether it is UTF-8 but for a few bytes. Read in any other encoding, all its other accents would be garbled."""
    text = data.decode(errors="ignore")
    return b"\0" not in data and len(text) - len(text.encode("ascii", "ignore")) > 2 * (len(data) - len(text.encode()))


def _detect(name: str, data: bytes, warn: Warn) -> Encoding:
    from openprogram.formats.process import run_parser

    encoding, is_doubtful = run_parser(f"{__name__}:best_guess", name, data)
    if encoding is None:
        raise NotText(f"{name} is not text or a document")
    if warn and is_doubtful:
        warn(f"{name} was read as {encoding}, which is a guess. If its text looks wrong, pass encoding=")
    return Encoding(encoding)


UTF_8 = Encoding()
