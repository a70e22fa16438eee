"""Find the error cells among the binary records of XLS and XLSB files. This runs in the parser process."""

import struct
import zipfile
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

_ERRORS = {0x00: "#NULL!", 0x07: "#DIV/0!", 0x0F: "#VALUE!", 0x17: "#REF!", 0x1D: "#NAME?", 0x24: "#NUM!"}
_OTHER_ERROR = "#N/A"

_XLS_FORMULA = 0x0006
_XLS_END = 0x000A
_XLS_SHEET = 0x0085
_XLS_CONSTANT = 0x0205
_XLS_BEGIN = 0x0809

_XLSB_ROW = 0
_XLSB_ERRORS = (3, 11)  # a constant, and a formula's result
_XLSB_SHEET = 156

_LAST_SECTOR = 0xFFFFFFFA
_SMALL_STREAM = 4096
_SMALL_SECTOR = 64


def errors_in_xls(data: bytes, number: int) -> Iterator[tuple[tuple[int, int], str]]:
    stream = _workbook_stream(data)
    starts = [struct.unpack_from("<I", body)[0] for kind, body in _xls_records(stream, 0) if kind == _XLS_SHEET]
    for kind, body in _xls_records(stream, starts[number]):
        if kind == _XLS_CONSTANT and body[7] == 1:
            yield struct.unpack_from("<HH", body), _ERRORS.get(body[6], _OTHER_ERROR)
        elif kind == _XLS_FORMULA and body[6] == 2 and body[12:14] == b"\xff\xff":
            yield struct.unpack_from("<HH", body), _ERRORS.get(body[8], _OTHER_ERROR)


def _xls_records(stream: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Those of the part that begins here. A chart within it has its own beginning and end."""
    depth = 0
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        depth += (kind == _XLS_BEGIN) - (kind == _XLS_END)
        if depth < 1:
            return
        if depth == 1:
            yield kind, stream[at + 4 : at + 4 + size]
        at += 4 + size


def _workbook_stream(data: bytes) -> bytes:
    """An XLS file is a small file system, in which each sector names the next."""
    size = 1 << struct.unpack_from("<H", data, 30)[0]
    count, directory, _, _, small_index, _, more = struct.unpack_from("<7I", data, 44)
    sectors = data[size:]
    places = _integers(data[76:512])
    while more < _LAST_SECTOR and len(places) < min(count, len(data) // size):
        *listed, more = _integers(sectors[more * size : (more + 1) * size])
        places += listed
    index = _integers(b"".join(sectors[at * size : (at + 1) * size] for at in places[:count]))
    listing = _chain(sectors, size, index, directory)
    entries = [listing[at : at + 128] for at in range(0, len(listing), 128)]
    by_name = {entry[:64].decode("utf-16-le", "replace").partition("\0")[0].lower(): entry for entry in entries[::-1]}
    first, length = struct.unpack_from("<II", by_name.get("workbook") or by_name["book"], 116)
    if length >= _SMALL_STREAM:
        return _chain(sectors, size, index, first)
    small_sectors = _chain(sectors, size, index, struct.unpack_from("<I", entries[0], 116)[0])
    return _chain(small_sectors, _SMALL_SECTOR, _integers(_chain(sectors, size, index, small_index)), first)


def _integers(data: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(data) // 4}I", data))


def _chain(sectors: bytes, size: int, index: Sequence[int], at: int) -> bytes:
    parts: list[bytes] = []
    while at < _LAST_SECTOR and len(parts) < len(index):
        parts.append(sectors[at * size : (at + 1) * size])
        at = index[at]
    return b"".join(parts)


def errors_in_xlsb(archive: zipfile.ZipFile, number: int) -> Iterator[tuple[tuple[int, int], str]]:
    entry = [body for kind, body in _xlsb_records(archive.read("xl/workbook.bin")) if kind == _XLSB_SHEET][number]
    link = entry[12 : 12 + 2 * struct.unpack_from("<I", entry, 8)[0]].decode("utf-16-le")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
    target = {one.get("Id"): one.attrib["Target"] for one in links}[link]
    y = 0
    for kind, body in _xlsb_records(archive.read(target[1:] if target.startswith("/") else f"xl/{target}")):
        if kind == _XLSB_ROW:
            [y] = struct.unpack_from("<I", body)
        elif kind in _XLSB_ERRORS:
            yield (y, struct.unpack_from("<I", body)[0]), _ERRORS.get(body[8], _OTHER_ERROR)


def _xlsb_records(stream: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(stream):
        kind, at = _seven_bit_number(stream, at)
        size, at = _seven_bit_number(stream, at)
        yield kind, stream[at : at + size]
        at += size


def _seven_bit_number(stream: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in (0, 7, 14, 21):
        number |= (stream[at] & 0x7F) << shift
        at += 1
        if stream[at - 1] < 0x80:
            break
    return number, at
