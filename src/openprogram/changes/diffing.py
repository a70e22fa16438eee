"""`diff`: what a run changed, as unified diffs."""

import os
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from openprogram.changes import tree
from openprogram.changes.matching import LineMatcher
from openprogram.changes.recovery import recovered
from openprogram.changes.store import ABSENT, FileChange, Store, Version
from openprogram.changes.workspaces import stores
from openprogram.errors import ToolError
from openprogram.formats.encodings import decode_exactly

_BUILT = re.compile(
    r"(^|/)(\.[^/]+|_?build|dist|target|bin|obj|coverage|htmlcov|node_modules|[^/]+\.egg-info)/"
    r"|(^|/)\.(coverage|[^/]*cache)[^/]*$|\.(o|a|d|so|pyc|class|tsbuildinfo)$"
)
MAX_DIFF_BYTES = 2 << 20

_KINDS = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFREG: "file"}


@dataclass(frozen=True)
class Change:
    """`diff` is a unified diff where the content is text. `note` tells what a diff cannot.

    `ignored` says that the path is in a cache, or that a `.gitignore` matches it.
    """

    path: str
    change: Literal["created", "changed", "deleted"]
    kind: str
    diff: str = ""
    note: str = ""
    ignored: bool = False

    def count_lines(self, sign: str) -> int:
        """How many were added, with "+", or removed, with "-"."""
        return sum(line.startswith(sign) for line in self.diff.split("\n")[2:])


def diff(folder: Path, workspace: str, version: int | None = None) -> list[Change]:
    """The changes that still stand, or those that one version made. They are sorted by path, ignored ones last.

    A file that someone edited in between has several.
    """
    changes = []
    for place, store_folder in stores(folder, workspace).items():
        prefix = "" if place == workspace else place
        with recovered(store_folder, place) as (store, _):
            steps = store.steps() if version is None else store.steps_of_version(version)
            found = [_describe(store, step) for step in steps]
        ignored = _ignored(place, found)
        changes += [
            replace(change, path=os.path.join(prefix, change.path), ignored=change.path in ignored) for change in found
        ]
    return sorted(changes, key=lambda change: (change.ignored, change.path))


def changed_paths(folder: Path, workspace: str) -> list[str]:
    """The absolute paths of the changes that still stand."""
    paths = []
    for place, store_folder in stores(folder, workspace).items():
        with recovered(store_folder, place) as (store, _):
            paths += [os.path.join(place, step.path) for step in store.steps()]
    return paths


def fold(changes: list[Change]) -> dict[str, list[Change]]:
    """The ignored changes, grouped by the outermost ignored folder among them, or else by their own folder ("a/")."""
    folders = {change.path for change in changes if change.ignored and change.kind == "folder"}
    groups: dict[str, list[Change]] = {}
    for change in changes:
        if change.ignored:
            outermost = next((f"{part}/" for part in tree.lineage(change.path) if part in folders), None)
            groups.setdefault(outermost or tree.split(change.path)[0] or change.path, []).append(change)
    return groups


def _ignored(workspace: str, changes: list[Change]) -> set[str]:
    return ignored_among(workspace, [f"{each.path}/" if each.kind == "folder" else each.path for each in changes])


def ignored_among(workspace: str, names: list[str]) -> set[str]:
    """Those in a cache, or that a `.gitignore` matches. A folder is given with a slash, and comes back without."""
    from openprogram.tools.listing import ignored

    by_rule = ignored(workspace, [name for name in names if not name.startswith("/")])
    return caches_among(workspace, [name.removesuffix("/") for name in names]) | {
        name.removesuffix("/") for name in by_rule
    }


def built_among(workspace: str, paths: Collection[str]) -> set[str]:
    """Those in a cache, and the ignored ones that tools make and people do not edit."""
    likely = [path for path in paths if _BUILT.search(path)]
    return caches_among(workspace, paths) | (ignored_among(workspace, likely) if likely else set())


def caches_among(workspace: str, paths: Collection[str]) -> set[str]:
    places = {part for path in paths for part in tree.lineage(path)}
    caches = {place for place in places if _is_cache(workspace, place)}
    return {path for path in paths if not caches.isdisjoint(tree.lineage(path))}


def _is_cache(workspace: str, path: str) -> bool:
    _, name = tree.split(path)
    return name == "__pycache__" or tree.status_of(workspace, f"{path}/CACHEDIR.TAG") is not None


def _describe(store: Store, step: FileChange) -> Change:
    old = step.old
    new = step.new
    notes = []
    if step.unsure or step.doubtful:
        notes.append("someone else may have made some of this change")
    if old.mode and new.mode and old.mode != new.mode:
        modes = f"mode {stat.S_IMODE(old.mode):o} -> {stat.S_IMODE(new.mode):o}"
        notes.append(modes if _kind(old) == _kind(new) else f"was a {_kind(old)}")
    patch, remark = _compare_contents(store, step)
    if remark:
        notes.append(remark)
    note = "; ".join(notes)
    if new == ABSENT:
        return Change(step.path, "deleted", kind=_kind(old), diff=patch, note=note)
    return Change(step.path, "created" if old == ABSENT else "changed", kind=_kind(new), diff=patch, note=note)


def _kind(version: Version) -> str:
    return _KINDS.get(stat.S_IFMT(version.mode), "special file")


def _compare_contents(store: Store, step: FileChange) -> tuple[str, str]:
    """The unified diff, and a note on what it cannot show. Either may be empty."""
    if not step.old.is_copied:
        return "", "no copy was kept, so undo cannot restore it unless it was only moved"
    if not step.new.is_copied:
        return "", "content not kept"
    if step.old.content == step.new.content:
        return "", ""
    try:
        before, old_encoding = _lines(store, step.path, step.old)
        after, new_encoding = _lines(store, step.path, step.new)
    except ValueError as error:
        return "", f"{error}, {store.size(step.old)} -> {store.size(step.new)} bytes"
    patch = _unified(step, before, after)
    if before and after and old_encoding != new_encoding:
        return patch, f"text, {old_encoding} -> {new_encoding}"
    if others := {old_encoding, new_encoding} - {"utf-8"}:
        return patch, f"text in {min(others)}"
    return patch, ""


def _lines(store: Store, path: str, version: Version) -> tuple[list[str], str]:
    """The lines, and their encoding. Raises ValueError, with the reason, for content that cannot be shown."""
    if store.size(version) > MAX_DIFF_BYTES:
        raise ValueError("too large to show")
    data = b"".join(store.read(version)) if version.content else b""
    try:
        text, encoding = decode_exactly(path, data)
    except ToolError:
        raise ValueError("binary") from None
    if encoding.name == "utf-8":
        text = encoding.byte_order_mark.decode() + text  # `git apply` needs the first line as it is on disk
    return re.findall(r"[^\n]*\n|[^\n]+", text), encoding.name


def _unified(step: FileChange, old: list[str], new: list[str]) -> str:
    hunks = list(LineMatcher(old, new).get_grouped_opcodes())
    lines = [f"--- {_label('a', step.path, step.old)}\n", f"+++ {_label('b', step.path, step.new)}\n"]
    for hunk in hunks:
        _, old_start, _, new_start, _ = hunk[0]
        _, _, old_end, _, new_end = hunk[-1]
        lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
        for tag, old_from, old_to, new_from, new_to in hunk:
            if tag == "equal":
                lines += [f" {line}" for line in old[old_from:old_to]]
            else:
                lines += [f"-{line}" for line in old[old_from:old_to]]
                lines += [f"+{line}" for line in new[new_from:new_to]]
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return "".join(ended) if hunks else ""


def _span(start: int, end: int) -> str:
    first_line = start + 1 if end > start else start  # an empty span names the line before it
    return f"{first_line},{end - start}"


def _label(side: str, path: str, version: Version) -> str:
    if not version.content:
        return "/dev/null"
    if not path.isprintable():
        return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(f"{side}/{path}")) + '"'
    return f"{side}/{path}\t" if " " in path else f"{side}/{path}"
