"""The parsers of HTML and e-mail."""

import email.policy
from email.message import MIMEPart

from openprogram.formats.encodings import detect

_HEADERS = ("From", "To", "Cc", "Date", "Subject")


def html_text(html: str, base_url: str | None = None) -> str:
    """The page as Markdown, without scripts, styles or navigation."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=base_url,
        compact_tables=True,
        exclude_selectors=["svg"],
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # some sites put the whole page in a form
    )
    return convert(html, options).content or ""


def html(data: bytes, base_url: str | None = None) -> str:
    """`data` is UTF-8."""
    return html_text(data.decode(), base_url)


def mail(data: bytes) -> str:
    """The main headers, the names of the attachments, and the body. An attached message is read too."""
    return _message_text(email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default))


def _message_text(message: MIMEPart) -> str:
    lines = [f"{name}: {message[name]}" for name in _HEADERS if message[name]]
    bodies: list[str] = []
    attachments: list[str] = []
    _collect(message, bodies, attachments)
    if attachments:
        lines.append(f"Attachments: {', '.join(attachments)}")
    return "\n\n".join(filter(None, ["\n".join(lines), *bodies])).replace("\r\n", "\n")


def _collect(part: MIMEPart, bodies: list[str], attachments: list[str]) -> None:
    kind = part.get_content_type()
    name = part.get_filename()
    if kind == "multipart/encrypted":
        raise ValueError("it is encrypted. Save a decrypted copy")
    if kind == "message/rfc822":
        attachments.append(name or "a message")
        bodies += map(_message_text, part.iter_parts())
    elif kind == "multipart/alternative":
        versions: list[list[str]] = []
        for version in part.iter_parts():
            versions.append([])
            _collect(version, versions[-1], attachments)
        bodies += next(filter(any, versions), [])
    elif part.is_multipart():
        for inner in part.iter_parts():
            _collect(inner, bodies, attachments)
    elif name or part.is_attachment() or not kind.startswith(("text/plain", "text/html", "multipart/")):
        attachments.append(name or f"a file of type {kind}")
    else:
        text = html_text(_body(part)) if kind == "text/html" else _body(part)
        bodies.append(text.strip())


def _body(part: MIMEPart) -> str:
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    try:
        text = data.decode(part.get_content_charset("utf-8"))
    except (LookupError, ValueError):  # mail programs often declare a narrower encoding than they use
        detected, _ = detect(data)
        text = data.decode(detected or "utf-8", "replace")
    return text.removeprefix("\ufeff")
