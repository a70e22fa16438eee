"""Puts masked secrets back into a text that is being written, if they came from that very file."""

import contextlib
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from openprogram.agentic_programming.context.scope import current
from openprogram.core.notices import Notice
from openprogram.core.protocol import Host
from openprogram.errors import ToolError
from openprogram.formats.documents import has_document_name
from openprogram.secrecy.masks import masks_in, secrets_behind
from openprogram.tools.recording import current_workspace

_found: WeakKeyDictionary[Host, dict[str, dict[str, str]]] = WeakKeyDictionary()


def secrets_for(name: str, texts: Iterable[str]) -> dict[str, str]:
    """The file's secrets by their masks, for these texts. One edit may take a secret out, and the next put it back."""
    masks = masks_in(texts)
    if not masks:
        return {}
    host = current().host
    secrets = _found.setdefault(host, {}).setdefault(name, {})
    if wanted := masks - secrets.keys():
        source = _text_of(name)
        secrets |= secrets_behind(wanted, source)
        if any(mask not in source for mask in wanted - secrets.keys()):
            text = f"{name} has a mask in place of a secret, since a secret is put back only in the file it came from"
            host.warn(Notice(text, name, "masked_secret"))
    return secrets


def _text_of(name: str) -> str:
    workspace = current_workspace()
    with contextlib.suppress(OSError, ToolError):
        text = "" if workspace.is_hidden(name) else workspace.read(name)
        return text.replace("\\", "") if has_document_name(name) else text  # a workbook's Markdown has escapes
    return ""
