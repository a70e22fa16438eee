"""What was added to a PDF's page: form values, typed-on text and comments. This runs in the parser process."""

import ctypes
from dataclasses import dataclass, field
from typing import Any

import pypdfium2.raw as raw

from openprogram.formats.layout import Piece
from openprogram.formats.marks import comment

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_NO_CONTENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # a popup repeats its parent's comment
_TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_TEXT_SIZE = 10


@dataclass
class Annotations:
    """If some `show_text` by drawing it, the page has it once it is flattened. `pieces` are what is not drawn."""

    show_text: bool = False
    pieces: list[Piece] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


def read_annotations(page: Any, left: float, top: float) -> Annotations:
    """Pieces are measured from `left` and `top`. What must not be flattened into the text gets hidden."""
    found = Annotations()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind not in _NO_CONTENT:
            text = "" if raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN else _read(page, annotation, kind, found)
            if text is not None:
                raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
                found.pieces += _placed(text, annotation, left, top)
        raw.FPDFPage_CloseAnnot(annotation)
    return found


def _read(page: Any, annotation: Any, kind: int, found: Annotations) -> str | None:
    """The text to put in the annotation's place, or None if it draws its own."""
    is_drawn = raw.FPDFAnnot_GetAP(annotation, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL, None, 0) > 2
    if kind == raw.FPDF_ANNOT_WIDGET:
        if page.formenv and raw.FPDFAnnot_GetFormFieldType(page.formenv, annotation) in _TICKED_FIELDS:
            # Its tick is a symbol font's "4" or "8".
            return "[ ]" if (_value(annotation, b"AS") or _value(annotation, b"V")) in ("", "Off") else "[x]"
        if not is_drawn:
            return _value(annotation, b"V")
    elif kind == raw.FPDF_ANNOT_FREETEXT:
        if not is_drawn:
            return _value(annotation, b"Contents")
    else:
        if text := _value(annotation, b"Contents").strip():
            found.comments.append(comment(_value(annotation, b"T"), text))
        if kind not in (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK):
            return ""
    found.show_text = True
    return None


def _value(annotation: Any, key: bytes) -> str:
    size = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
    buffer = ctypes.create_string_buffer(size)
    raw.FPDFAnnot_GetStringValue(annotation, key, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").replace("\0", "")


def _placed(text: str, annotation: Any, left: float, top: float) -> list[Piece]:
    """Each line in the middle of its share of the annotation's box."""
    box = raw.FS_RECTF()
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    if not lines or not raw.FPDFAnnot_GetRect(annotation, box):
        return []
    step = abs(box.top - box.bottom) / len(lines) or _TEXT_SIZE
    size = min(step, _TEXT_SIZE)
    x = min(box.left, box.right) - left
    y = top - max(box.top, box.bottom) + (step - size) / 2
    width = abs(box.right - box.left)
    return [Piece(line, x, y + step * n, min(width, size * len(line) / 2), size) for n, line in enumerate(lines)]
