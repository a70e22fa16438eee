"""`diff`: what a run changed, as unified diffs."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from openprogram.changes.matching import LineMatcher
from openprogram.changes.store import ABSENT, FileChange, Store, Version
from openprogram.changes.watcher import recovered
from openprogram.changes.workspaces import stores

MAX_DIFF_BYTES = 2 << 20

_KINDS = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFREG: "file"}


@dataclass(frozen=True)
class Change:
    """`diff` is a unified diff where the content is text. `note` tells what a diff cannot."""

    path: str
    change: Literal["created", "changed", "deleted"]
    kind: str
    diff: str = ""
    note: str = ""


def diff(folder: Path, workspace: str) -> list[Change]:
    """The run's changes that have not been undone, by path. A file that someone else changed in between has several."""
    changes = []
    for place, store_folder in stores(folder, workspace).items():
        prefix = "" if place == workspace else f"{place}/"
        with recovered(store_folder, place) as (store, _):
            changes += [
                replace(_describe(store, step), path=prefix + step.path) for step in store.steps() if not step.doubtful
            ]
    return sorted(changes, key=lambda change: change.path)


def _describe(store: Store, step: FileChange) -> Change:
    old, new = step.old, step.new
    old_kind, new_kind = (_KINDS.get(stat.S_IFMT(version.mode), "special file") for version in (old, new))
    notes, patch = ["another run may have made this change"] if step.shared else [], ""
    if old.mode and new.mode and old.mode != new.mode:
        modes = f"mode {stat.S_IMODE(old.mode):o} -> {stat.S_IMODE(new.mode):o}"
        notes.append(modes if old_kind == new_kind else f"was a {old_kind}")
    if not (old.is_copied and new.is_copied):
        notes.append(
            "content not kept"
            if old.is_copied
            else "no copy was kept, so undo cannot restore it unless it was only moved"
        )
    elif old.content != new.content:
        try:
            patch = _unified(step, _lines(store, old), _lines(store, new))
        except ValueError as error:
            notes.append(f"{error}, {store.size(old)} -> {store.size(new)} bytes")
    if new == ABSENT:
        return Change(step.path, "deleted", old_kind, patch, "; ".join(notes))
    return Change(step.path, "created" if old == ABSENT else "changed", new_kind, patch, "; ".join(notes))


def _lines(store: Store, version: Version) -> list[str]:
    if store.size(version) > MAX_DIFF_BYTES:
        raise ValueError("too large to show")
    data = b"".join(store.read(version)) if version.content else b""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return re.findall(r"[^\n]*\n|[^\n]+", data.decode())
    raise ValueError("binary")


def _unified(step: FileChange, old: list[str], new: list[str]) -> str:
    hunks = list(LineMatcher(old, new).get_grouped_opcodes())
    lines = [f"--- {_label('a', step.path, step.old)}\n", f"+++ {_label('b', step.path, step.new)}\n"]
    for hunk in hunks:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
        for tag, old_from, old_to, new_from, new_to in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += ["+" + line for line in new[new_from:new_to] if tag != "equal"]
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return "".join(ended) if hunks else ""


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _label(side: str, path: str, version: Version) -> str:
    if not version.content:
        return "/dev/null"
    if not path.isprintable():
        return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(f"{side}/{path}")) + '"'
    return f"{side}/{path}\t" if " " in path else f"{side}/{path}"
