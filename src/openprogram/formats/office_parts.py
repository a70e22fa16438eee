"""The parts of a zipped document, to be read and changed before anydoc converts it."""

import io
import posixpath
import zipfile
from collections.abc import Iterable
from xml.etree import ElementTree

_MOST_BYTES = 512 << 20


class Parts:
    """Pictures and other large parts are left empty in a copy, since only text is wanted of it."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._changed: dict[str, bytes] = {}
        self.names = self._archive.namelist()
        self._known = set(self.names)
        if sum(entry.file_size for entry in self._archive.infolist() if _is_text(entry.filename)) > _MOST_BYTES:
            raise ValueError(f"it is too large when unpacked: its text is over {_MOST_BYTES >> 20} MiB")

    def read(self, name: str) -> bytes:
        """Empty if there is no such part."""
        if name in self._changed:
            return self._changed[name]
        return self._archive.read(name) if name in self._known else b""

    def write(self, name: str, content: bytes) -> None:
        if content != self.read(name):
            self._changed[name] = content

    def tree(self, name: str) -> ElementTree.Element:
        """With no namespaces in the names of its elements and attributes. A relationship's id is "rid"."""
        root = ElementTree.fromstring(self.read(name) or b"<none/>")
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {_plain_name(key): value for key, value in element.attrib.items()}
        return root

    def related(self, name: str, kind: str) -> dict[str, str]:
        """The parts of this kind to which a part refers, by the ids that it has for them. "" is the package."""
        folder = posixpath.dirname(name)
        return {
            link.get("Id", ""): posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/")
            for link in self.tree(relations_of(name))
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def main(self) -> str:
        return next(iter(self.related("", "officeDocument").values()), "")

    def packed(self, replaced: dict[str, bytes] | None = None, only: Iterable[str] | None = None) -> bytes:
        """The document with its changes, and with these parts replaced. It has all its parts, or `only` some."""
        changed = self._changed | (replaced or {})
        if not changed:
            return self._data
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as copy:
            for name in dict.fromkeys(
                [*(self.names if only is None else self._known.intersection(only)), *(replaced or ())]
            ):
                copy.writestr(name, changed[name] if name in changed else self.read(name) if _is_text(name) else b"")
        return file.getvalue()


def relations_of(name: str) -> str:
    folder, file = posixpath.split(name)
    return posixpath.join(folder, "_rels", f"{file}.rels")


def _plain_name(key: str) -> str:
    return "rid" if key.endswith("relationships}id") else key.rpartition("}")[2]


def _is_text(name: str) -> bool:
    binary = (".png", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".bmp", ".emf", ".wmf", ".mp4", ".mp3", ".wav", ".mov")
    return not name.lower().endswith(binary)
