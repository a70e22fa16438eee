"""The file tools, as recorded calls."""

import os

from openprogram.agentic_programming.records import as_tool, record
from openprogram.agentic_programming.scope import current
from openprogram.core.protocol import FileUse
from openprogram.core.wire import digest
from openprogram.formats.documents import pages_of
from openprogram.formats.encodings import UTF_8
from openprogram.tools import _text
from openprogram.tools.recording import (
    current_workspace,
    glob_use,
    key_of,
    name_of,
    record_read,
    record_write,
    require_strings,
)


@as_tool
def list_files(pattern: str = "**/*") -> list[str]:
    """List the files whose paths match a glob pattern, such as docs/*.md."""
    arguments = require_strings(pattern=pattern)
    return list(record_read("list_files", arguments, lambda: current_workspace().list(pattern), glob_use(pattern)))


@as_tool
def read_file(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """Return the text of a file. A PDF, Word, PowerPoint, Excel, OpenDocument or EPUB file comes as Markdown.

    The encoding of a text file is detected, unless `encoding` gives it.
    """
    name, warn = name_of(path), current().host.warn
    arguments = {"path": name, **_given(encoding=encoding)}
    return str(
        record_read("read_file", arguments, lambda: current_workspace().read(name, warn, encoding), FileUse(name))
    )


@as_tool
def read_pages(path: str | os.PathLike[str]) -> list[str]:
    """Return the readable text of each page of a document, e-mail or web page. Page 1 is at index 0."""
    name = name_of(path)

    def work() -> list[str]:
        return pages_of(name, current_workspace().read_bytes(name), current().host.warn)

    return list(record_read("read_pages", {"path": name}, work, FileUse(name)))


@as_tool
def search_files(regex: str, pattern: str = "**/*") -> list[str]:
    """Find the lines that match a regular expression, in the files that match a glob pattern."""
    arguments = require_strings(regex=regex, pattern=pattern)

    def work() -> list[str]:
        return current_workspace().search(regex, pattern, current().host.warn)

    return list(record_read("search_files", arguments, work, glob_use(pattern)))


@as_tool
def write_file(path: str | os.PathLike[str], text: str) -> None:
    """Create a file with this text, or replace all of its text."""
    name = name_of(path, write=True)
    record_write("write_file", require_strings(path=name, text=text), lambda: UTF_8.encode(name, text))


@as_tool
def edit_file(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace `old`, which must occur exactly once in the file, with `new`."""
    name = name_of(path, write=True)
    arguments = require_strings(path=name, old=old, new=new)
    record_write("edit_file", arguments, lambda: current_workspace().edited(name, old, new))


def read_part(path: str, offset: int, line: int) -> str:
    """Only the part is recorded, or reading through a long file would store all of it once for each part."""
    name, warn = name_of(path), current().host.warn
    shown = {"path": name, **({"offset": offset} if offset else {}), **({"line": line} if line != 1 else {})}
    key = digest(["a page of", key_of("read_file", {"path": name}), offset, line])

    def work() -> str:
        return _text.page(current_workspace().read(name, warn), offset, line)

    return str(record("read_file", shown, key, "read", work, file=FileUse(name)))


def _given(**options: str | None) -> dict[str, str]:
    """An option that is not given is no part of a record's key."""
    return require_strings(**{name: value for name, value in options.items() if value is not None})
