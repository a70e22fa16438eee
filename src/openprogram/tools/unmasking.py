"""Puts masked secrets back into a text that is being written, if they came from that very file."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.scope import current
from openprogram.core.notices import Notice
from openprogram.core.protocol import Host
from openprogram.errors import ToolError
from openprogram.formats.documents import has_document_name
from openprogram.secrecy.masks import escaped_secrets_behind, masks_in, secrets_behind
from openprogram.tools.recording import current_workspace

_KEPT_CHARACTERS = 16 << 20
_MARKDOWN_ESCAPE = re.compile(r"\\([^A-Za-z0-9\s])")


@dataclass
class _Seen:
    secrets: dict[tuple[str, bool], dict[str, str]] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    characters: int = 0


_seen: WeakKeyDictionary[Host, _Seen] = WeakKeyDictionary()


def note_text(name: str, text: str) -> None:
    """Keep what a read gave, even a replayed one, since the file may lose a secret before its mask is written."""
    seen = _seen.setdefault(current().host, _Seen())
    if seen.characters + len(text) <= _KEPT_CHARACTERS and text not in seen.texts.setdefault(name, []):
        seen.texts[name].append(text)
        seen.characters += len(text)


def secrets_for(name: str, texts: Iterable[str], *, in_cells: bool = False) -> dict[str, str]:
    """The file's secrets by their masks, for these texts. One edit may take a secret out, and the next put it back."""
    masks = masks_in(texts)
    if not masks:
        return {}
    host = current().host
    seen = _seen.setdefault(host, _Seen())
    secrets = seen.secrets.setdefault((name, in_cells), {})
    if wanted := masks - secrets.keys():
        source = _text_of(name)
        is_csv = name.lower().endswith((".csv", ".tsv"))
        for held in (source, *seen.texts.get(name, ())):
            if in_cells and (left := wanted - secrets.keys()):
                secrets |= escaped_secrets_behind(left, held, as_written=False, is_csv=is_csv)
            secrets |= secrets_behind(wanted - secrets.keys(), held)
            if left := wanted - secrets.keys():
                secrets |= escaped_secrets_behind(left, held, as_written=not in_cells, is_csv=is_csv)
        if any(mask not in source for mask in wanted - secrets.keys()):
            text = f"{name} has a mask in place of a secret, since a secret is put back only in the file it came from"
            host.warn(Notice(text, name, "masked_secret"))
    return secrets


def _text_of(name: str) -> str:
    workspace = current_workspace()
    with contextlib.suppress(OSError, ToolError):
        text = "" if workspace.is_hidden(name) else workspace.read(name)
        return _MARKDOWN_ESCAPE.sub(r"\1", text) if has_document_name(name) else text
    return ""
