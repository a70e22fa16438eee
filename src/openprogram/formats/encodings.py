"""Text to and from the bytes of a file, in whatever encoding the file has."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass

from openprogram.core.notices import Notice
from openprogram.errors import ToolError

Warn = Callable[[Notice], None] | None

# chardet calls both byte orders "utf-16", and a file that is written back must keep its own.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
_LATIN_CODE_PAGES = ("cp1250", "cp1252", "cp1254", "cp1257")
_LETTERS_OUTSIDE_ASCII = re.compile(r"[^\W\d_a-zA-Z]+")


class NotText(ToolError):
    """The file is binary, and no document."""


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    byte_order_mark: bytes = b""

    def decode(self, data: bytes, errors: str = "strict") -> str:
        return data.removeprefix(self.byte_order_mark).decode(self.name, errors)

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


UTF_8 = Encoding()


def decode(name: str, data: bytes, warn: Warn = None, encoding: str | None = None) -> str:
    """The text of the file `name`, without a byte-order mark and with "\\n" for every line end."""
    text, _ = decode_exactly(name, data, warn, encoding)
    return plain_line_ends(text)


def decode_exactly(name: str, data: bytes, warn: Warn = None, encoding: str | None = None) -> tuple[str, Encoding]:
    """The text with its own line ends, and the encoding that gives the bytes back."""
    found = encoding_of(name, data, warn, encoding)
    try:
        text = found.decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"{name} is {found.name} text with a bad byte on line {line}"
        if encoding or not warn:
            raise ToolError(f"{problem}. If it is in another encoding, pass encoding=") from None
        warn(Notice(f"{problem}. Bad bytes were read as \ufffd. Mend it, or pass encoding=", name, missing="file"))
        text = found.decode(data, "replace")
    if "\0" in text:
        raise NotText(f"{name} is not text or a document: it has NUL bytes")
    return text, found


def encoding_of(name: str, data: bytes, warn: Warn = None, declared: str | None = None) -> Encoding:
    """A byte-order mark decides, and else the declared name. Only what is not UTF-8 is left to chardet."""
    for mark, marked in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return Encoding(marked, mark)
    if declared:
        return named(declared)
    if _is_utf_8(data):  # chardet takes a text that starts with "GIF89a" for a picture
        return UTF_8

    from openprogram.formats.process import run_parser

    detected, is_doubtful = run_parser(f"{__name__}:detect", name, data)
    if detected is None:
        raise NotText(f"{name} is not text or a document")
    if warn and is_doubtful:
        doubt = f"{name} was read as {detected}, which is a guess. If its text looks wrong, pass encoding="
        warn(Notice(doubt, name, cause=f"read as {detected}"))
    return Encoding(detected)


def detect(data: bytes) -> tuple[str | None, bool]:
    """The encoding, or None for binary data, and whether chardet doubts it. This runs in the parser process."""
    import chardet

    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data), compat_names=False)
    is_doubtful = found["confidence"] <= chardet.MINIMUM_THRESHOLD
    text = data.decode(found["encoding"], "replace") if found["encoding"] and is_doubtful else ""
    # The Windows code pages agree on dashes and quotes, so only other letters can be in doubt.
    runs = (run for run in _LETTERS_OUTSIDE_ASCII.finditer(text) if any(map(str.isalpha, run[0])))
    return found["encoding"], not all(_is_plain_accent(run, found["encoding"] or "") for run in runs)


def _is_plain_accent(letters: re.Match[str], encoding: str) -> bool:
    """Whether these letters are part of a Latin word, and every Latin code page reads their bytes alike."""
    around = letters.string[max(0, letters.start() - 1) : letters.end() + 1]
    data = letters[0].encode(encoding, "replace")
    is_agreed = all(data.decode(page, "replace") == letters[0] for page in _LATIN_CODE_PAGES)
    return is_agreed and bool(re.search("[a-zA-Z]", around))


def codec_for_label(label: str) -> str | None:
    """As browsers read a charset's label: `iso-8859-1` is Windows-1252. They decode GBK as GB18030."""
    import webencodings

    found = webencodings.lookup(label)
    if found is None or found.name in ("replacement", "x-user-defined"):
        return label if label and is_encoding(label) else None
    return "gb18030" if found.name == "gbk" else str(found.codec_info.name)


def is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def named(encoding: str) -> Encoding:
    if not is_encoding(encoding):
        raise ToolError(f'{encoding!r} is not a text encoding. Give one such as encoding="cp1252"')
    return Encoding(codecs.lookup(encoding).name)


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_utf_8(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()  # UTF-16 with no mark is often valid UTF-8, but for its NULs
    except UnicodeDecodeError:
        return False
