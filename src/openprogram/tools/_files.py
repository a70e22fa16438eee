"""The file tools, as recorded calls."""

import contextlib
import os
import re
from collections.abc import Callable

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import as_tool, record
from openprogram.core.protocol import FileState, FileUse, Ticket
from openprogram.core.wire import digest
from openprogram.errors import OpenProgramError, ToolError
from openprogram.secrecy.masks import unmasked
from openprogram.tools import _text, reads
from openprogram.tools.recording import (
    Content,
    current_workspace,
    glob_use,
    key_of,
    name_of,
    record_read,
    record_write,
    require_strings,
    text_content,
)
from openprogram.tools.unmasking import note_text, secrets_for


@as_tool
def list_files(pattern: str = "**/*") -> list[str]:
    """List the files whose paths match a glob pattern, such as docs/*.md."""
    arguments = require_strings(pattern=pattern)

    def work() -> list[str]:
        return current_workspace().list(pattern, current().host.warn)

    return list(record_read("list_files", arguments, work, glob_use(pattern), "listing"))


@as_tool
def read_file(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """Return the text of a file. It may be a PDF, an Office file, an e-mail, a scan or a photo.

    The encoding of a text file is detected, unless `encoding` gives it.
    """
    workspace = current_workspace()
    name = name_of(path)
    tickets: list[Ticket] = []
    arguments = {"path": name, **_given(encoding=encoding)}

    def work() -> str:
        return workspace.read(name, current().host.warn, encoding)

    key = key_of("read_file", arguments)
    text: str = record("read_file", arguments, key, "read", work, file=FileUse(name), on_begin=tickets.append)
    if workspace.may_write:
        note_text(name, text)
        is_current = _still_gives(lambda: workspace.read(name, None, encoding), text)
        reads.note_read(name, reads.Read(tickets[0].id, is_current, encoding, hash(text)))
    return text


@as_tool
def read_pages(path: str | os.PathLike[str]) -> list[str]:
    """Return the readable text of each page of a document, e-mail or web page. Page 1 is at index 0."""
    name = name_of(path)

    def work() -> list[str]:
        return current_workspace().read_pages(name, current().host.warn)

    return list(record_read("read_pages", {"path": name}, work, FileUse(name)))


@as_tool
def search_files(regex: str, pattern: str = "**/*") -> list[str]:
    """Find the lines that match a regular expression, in the files that match a glob pattern."""
    arguments = require_strings(regex=regex, pattern=pattern)

    def work() -> list[str]:
        return current_workspace().search(regex, pattern, current().host.warn)

    return list(record_read("search_files", arguments, work, glob_use(pattern)))


@as_tool
def write_file(
    path: str | os.PathLike[str], text: str, *, encoding: str | None = None, newline: str | None = None
) -> None:
    """Create a file with this text, or replace all of its text.

    A file that the run has read keeps its encoding and line ends, unless `encoding` or `newline` gives others.
    """
    name = name_of(path, write=True)
    arguments = {**require_strings(path=name, text=text), **_given(encoding=encoding, newline=newline)}
    if newline not in (None, "", "\n", "\r\n", "\r"):
        raise ValueError(f'newline must be "\\n", "\\r\\n", "\\r", or "" for the text as it is, not {newline!r}')

    def content(_: FileState) -> Content:
        return Content(text_content(name, unmasked(text, secrets_for(name, [text])), encoding, newline))

    record_write("write_file", arguments, content)


@as_tool
def edit_file(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace `old`, which must occur exactly once in the file, with `new`."""
    name = name_of(path, write=True)
    arguments = require_strings(path=name, old=old, new=new)

    def content(_: FileState) -> Content:
        secrets = secrets_for(name, [old, new])
        return Content(current_workspace().edited(name, unmasked(old, secrets), unmasked(new, secrets)))

    record_write("edit_file", arguments, content, whole=False)


def read_part(path: str, offset: int, line: int) -> str:
    """Only the part is recorded, or reading through a long file would store all of it once for each part."""
    workspace = current_workspace()
    name = name_of(path)
    tickets: list[Ticket] = []
    shown: dict[str, str | int] = {"path": name}
    if offset:
        shown["offset"] = offset
    if line != 1:
        shown["line"] = line
    key = digest(["a page of", key_of("read_file", {"path": name}), offset, line])

    whole: list[str] = []

    def work() -> str:
        whole.append(workspace.read(name, current().host.warn))
        return _text.page(whole[0], offset, line)

    part: str = record("read_file", shown, key, "read", work, file=FileUse(name), on_begin=tickets.append)
    if workspace.may_write:
        note_text(name, part)
        if whole:
            is_current = _still_gives(lambda: workspace.read(name), whole[0])
        else:  # replayed, so only this part is known
            is_current = _still_gives(lambda: _text.page(workspace.read(name), offset, line), part)
        reads.note_read(name, reads.Read(tickets[0].id, is_current), by_agent=True, is_start=(offset, line) == (0, 1))
        reads.note_page(name, (offset, line), _text.next_page(part))
    return part


def read_numbered_pages(path: str, page: int) -> str:
    name = name_of(path)

    def work() -> str:
        return _text.numbered_pages(current_workspace().read_pages(name, current().host.warn), page)

    text = str(record_read("read_pages", {"path": name, "page": page}, work, FileUse(name)))
    reads.note_glimpse([name])
    return text


def search_briefly(regex: str, pattern: str) -> list[str]:
    """A search whose result a model can see whole."""
    arguments = {"regex": regex, "pattern": pattern}

    def work() -> list[str]:
        return _text.shortened(current_workspace().search(regex, pattern, current().host.warn, cut=True))

    key = digest(["briefly", key_of("search_files", arguments)])
    found = list(record("search_files", arguments, key, "read", work, file=glob_use(pattern)))
    reads.note_glimpse(map(_text.file_of_match, found))
    return found


def note_glimpses_of(command: str, shown: int) -> None:
    """An agent's command has shown it so many bytes, so it has seen at most part of a longer file that it names."""
    for word in set(re.findall(r"[^\s'\"<>|;&()]+", command)[:1000]) if shown else ():
        with contextlib.suppress(OSError, ValueError, OpenProgramError):
            name = name_of(word)
            if os.path.getsize(current_workspace().path_of(name)) > shown:
                reads.note_glimpse([name])


def _still_gives(read: Callable[[], str], text: str) -> Callable[[str], bool]:
    """Texts are compared, not bytes, because a replayed read gives only its text."""
    expected = hash(text)

    def is_current(_: str) -> bool:
        try:
            return hash(read()) == expected
        except (OSError, ToolError):
            return False

    return is_current


def _given(**options: str | None) -> dict[str, str]:
    """An option that is not given is no part of a record's key."""
    return require_strings(**{name: value for name, value in options.items() if value is not None})
