"""The parsers of Word, PowerPoint, Excel, OpenDocument, EPUB and RTF files. They run in the parser process."""

import io
import re
import zipfile

import anydoc

_ENCRYPTED = "it is encrypted. Save a copy without a password"
_SLIDE_LISTS = {
    "pptx": ("ppt/presentation.xml", re.compile(rb"<p:sldId\s[^<>]*?r:id=[^<>]*/>")),
    "odp": ("content.xml", re.compile(rb"<draw:page\s[^<>]*/>|<draw:page\s.*?</draw:page>", re.DOTALL)),
}


def markdown(data: bytes) -> str:
    try:
        return anydoc.to_markdown_bytes(data, ocr="reject")
    except anydoc.EncryptedError:
        raise ValueError(_ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise ValueError(f"it is too large or too deeply nested when unpacked ({error})") from None
    except anydoc.ConvertError as error:
        if "EncryptedPackage".encode("utf-16-le") in data:  # the stream in which Office keeps an encrypted file
            raise ValueError(_ENCRYPTED) from None
        if anydoc.format_from_bytes(data) is None and zipfile.is_zipfile(io.BytesIO(data)):
            raise ValueError("it is an archive, not a document. Unpack it first") from None
        raise ValueError(f"it is damaged, truncated or of an unknown format ({error})") from None


def pages(data: bytes) -> tuple[list[str], list[int]]:
    """The text of each page, and the numbers of those that have none but may show a picture.

    A slide or a sheet is a page. Other files do not store where their pages end, so they are one page.
    """
    text = markdown(data)
    kind = anydoc.format_from_bytes(data)
    if kind in _SLIDE_LISTS:
        texts = _slides(data, *_SLIDE_LISTS[kind]) or [text]
    elif kind in ("xlsx", "ods"):
        texts = re.split(r"\n\n(?=## )", text)
    else:
        texts = [text]
    empty = [number for number, page in enumerate(texts, 1) if not page.strip()]
    if empty and anydoc.to_document(data).assets:
        return texts, empty
    return texts, []


def _slides(data: bytes, part: str, slide: re.Pattern[bytes]) -> list[str]:
    """anydoc does not mark where a slide ends, so it is given a copy of the presentation for each slide alone."""
    shared = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as whole, zipfile.ZipFile(shared, "w") as copy:
        listing = whole.read(part) if part in whole.namelist() else b""
        for name in whole.namelist():
            if name != part and name.endswith((".xml", ".rels", "mimetype")):
                copy.writestr(name, whole.read(name))
    found = list(slide.finditer(listing))
    texts = []
    for one in found:
        alone = io.BytesIO(shared.getvalue())
        with zipfile.ZipFile(alone, "a") as copy:
            copy.writestr(part, listing[: found[0].start()] + one[0] + listing[found[-1].end() :])
        texts.append(markdown(alone.getvalue()))
    return texts
