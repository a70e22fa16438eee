"""The parser of e-mail. It runs in the parser process."""

import base64
import codecs
import email.policy
import re
from dataclasses import dataclass, field
from email.message import MIMEPart
from typing import NamedTuple

from openprogram.formats.encodings import codec_for_label, detect
from openprogram.formats.markup import html_text

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_ENCRYPTED = "it is encrypted. Save a decrypted copy"
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_SUFFIXES = {"text/html": ".html", "application/pdf": ".pdf"}
_WORD = re.compile(r"[^\W_]+")
_ADDRESS = re.compile(r"!\[[^\]\n]{0,200}\]|\]?\([^()\s]+:[^()\s]+\)")  # of a link or a picture in Markdown


class Attachment(NamedTuple):
    """`content` is in base64."""

    name: str
    content: str


@dataclass
class _Parts:
    bodies: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)


def read(data: bytes) -> tuple[str, list[Attachment]]:
    """The main headers with the body, and the attached files."""
    message = email.message_from_bytes(data.removeprefix(codecs.BOM_UTF8), policy=email.policy.default)
    headers = {name: _header(message, name) for name in _HEADERS}
    parts = _Parts()
    _collect(message, parts)
    headers["Attachments"] = ", ".join(attachment.name for attachment in parts.attachments)
    lines = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    return "\n\n".join(filter(None, [lines, *parts.bodies])).replace("\r\n", "\n"), parts.attachments


def _header(message: MIMEPart, name: str) -> str:
    """As it was written, since parsing would drop or change an address or a date that is malformed."""
    values = [value for key, value in message.raw_items() if key.lower() == name.lower()]
    texts = [_decoded(" ".join(value.split()).encode("utf-8", "surrogateescape"), "utf-8") for value in values]
    return ", ".join(" ".join(email.policy.default.header_factory("Comments", text).split()) for text in texts)


def _collect(part: MIMEPart, found: _Parts, is_embedded: bool = False) -> None:
    """A part that `is_embedded` is there for the body to show, as a logo or a style sheet is."""
    kind = part.get_content_type()
    if kind in _SEALED:
        raise ValueError(_ENCRYPTED)
    if kind == "message/rfc822":
        found.attachments += (_attachment(part, _source_of(part, inner)) for inner in part.iter_parts())
    elif kind == "multipart/alternative" and part.is_multipart():
        versions = []
        for inner in part.iter_parts():
            versions.append(_Parts(attachments=found.attachments))
            _collect(inner, versions[-1])
        found.bodies += _fullest([version.bodies for version in versions])
    elif part.get_content_maintype() == "message" and part.is_multipart():  # a report on a delivery
        found.bodies += (inner.as_string().strip() for inner in part.get_payload() if isinstance(inner, MIMEPart))
    elif part.is_multipart():
        for index, inner in enumerate(part.iter_parts()):
            _collect(inner, found, kind == "multipart/related" and index > 0)
    elif kind.startswith(("text/plain", "text/html", "multipart/")) and not (
        part.get_filename() or part.is_attachment()
    ):
        found.bodies.append((html_text(_body(part)) if kind == "text/html" else _body(part)).strip())
    elif kind not in _SIGNATURES and not _is_decoration(part, is_embedded):
        has_charset = part.get_content_maintype() == "text" and part.get_content_charset()
        found.attachments.append(_attachment(part, _body(part).encode() if has_charset else _bytes(part)))


def _is_decoration(part: MIMEPart, is_embedded: bool) -> bool:
    if not is_embedded or part.is_attachment():
        return False
    if part.get_content_maintype() == "image":  # a phone puts the photo of a receipt into the body
        from openprogram.formats.pictures import is_scan

        return not is_scan(_bytes(part), is_main=False)
    return part.get_content_maintype() == "font" or not part.get_filename()


def _fullest(versions: list[list[str]]) -> list[str]:
    """The first version has no markup, and the last is what a reader sees. One may be a stub, with less in it."""
    versions = [bodies for bodies in versions if any(bodies)]
    if len(versions) < 2:
        return versions[0] if versions else []
    plain, shown = (set(_WORD.findall(_ADDRESS.sub("", " ".join(bodies)))) for bodies in (versions[0], versions[-1]))
    lacking = shown - plain
    if len(lacking) <= len(shown) // 10 and not any(map(str.isdigit, "".join(lacking))):
        return versions[0]
    has_own_figures = any(map(str.isdigit, "".join(plain - shown)))
    return versions[0] + versions[-1] if has_own_figures and len(plain) > len(shown) else versions[-1]


def _attachment(part: MIMEPart, content: bytes) -> Attachment:
    kind = part.get_content_type()
    name = " ".join((part.get_filename() or "").split())
    if kind == "message/rfc822" and not name.lower().endswith(".eml"):
        name = f"{name or 'message'}.eml"
    name = name or f"unnamed{_SUFFIXES.get(kind, '')}"
    return Attachment(name, base64.b64encode(content).decode())


def _source_of(part: MIMEPart, inner: MIMEPart) -> bytes:
    source = inner.as_bytes(policy=email.policy.default.clone(refold_source="none", utf8=True))
    is_encoded = str(part.get("Content-Transfer-Encoding", "")).lower() == "base64" and not inner.keys()
    return base64.b64decode(source + b"==") if is_encoded else source


def _bytes(part: MIMEPart) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _body(part: MIMEPart) -> str:
    text = _decoded(_bytes(part), part.get_content_charset("utf-8"))
    if str(part.get_param("format")).lower() == "flowed" and str(part.get_param("delsp")).lower() == "yes":
        return text.replace("\r\n", "\n").replace(" \n", "")
    return text


def _decoded(data: bytes, declared: str) -> str:
    try:
        is_default = declared.lower() in ("us-ascii", "ascii")  # mail programs name that, and send UTF-8
        text = data.decode("utf-8" if is_default else codec_for_label(declared) or declared)
    except (LookupError, ValueError):
        detected, _ = detect(data)
        text = data.decode(detected or "utf-8", "replace")
    return text.removeprefix("\ufeff")
