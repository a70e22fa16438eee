"""The next version of a package, from the run that it was saved from. What people have committed to it stays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from openprogram.authoring import scaffold
from openprogram.authoring.generated import without_generated_tests
from openprogram.core.git import find_commit, git_line
from openprogram.errors import Refused
from openprogram.host.runs.reusing import was_saved_as
from openprogram.journal import Run
from openprogram.packages.imports import own_table
from openprogram.packages.manifest import read_manifest
from openprogram.packages.snapshot import Snapshot, catalog_folder, check_name, committed


@dataclass(frozen=True)
class SavedBefore:
    """A package at HEAD. Each of `edits` is what a `save` left, and what others had made of that by the next one."""

    head: Snapshot
    edits: list[tuple[Snapshot, Snapshot]]

    def was_edited(self, part: Callable[[Snapshot], object]) -> bool:
        return any(part(saved) != part(edited) for saved, edited in self.edits)

    def added(self, part: Callable[[Snapshot], Iterable[str]]) -> list[str]:
        """The entries at HEAD that no `save` put there."""
        added = {entry for saved, edited in self.edits for entry in set(part(edited)) - set(part(saved))}
        return [entry for entry in part(self.head) if entry in added]


def save_message(run_id: str, name: str) -> str:
    return f"Save run {run_id} as {name}"


def saved_before(run: Run, name: str, *, overwrite: bool) -> SavedBefore | None:
    """None unless the package of this name was saved from this run."""
    check_name(name)
    folder = catalog_folder() / name
    if not (was_saved_as(run, name) and find_commit(folder)):
        return None
    head = committed(name)
    edits = []
    until = head.commit
    is_saved = False
    for line in git_line(folder, "log", "--topo-order", "--format=%H%x00%P%x00%s", head.commit, "--").split("\n"):
        commit, parent, subject = line.split("\0", 2)
        if subject == save_message(run.id, name):
            if until and commit != until:
                edits.append((committed(name, commit), committed(name, until)))
            until = parent.partition(" ")[0]
            is_saved = True
    if not is_saved:  # another package has taken the name since
        return None
    is_edited_since = bool(edits) and edits[0][1].commit == head.commit
    if is_edited_since and "workflow.py" in head.differences(edits[0][0]) and not overwrite:
        raise Refused(
            f"{name}/workflow.py was changed after run {run.id} was saved, and saving again would undo that. "
            f"Change it with `openprogram revise`, save under another name, or replace it all the same: "
            f"openprogram save {run.id} {name} --overwrite"
        )
    return SavedBefore(head, edits)


def merged(before: SavedBefore, fresh: Snapshot) -> Snapshot:
    """The package at HEAD, with the code and the requests of `fresh`, which is what a first `save` would commit."""
    head = before.head
    wanted = read_manifest(fresh)
    manifest = read_manifest(head)
    document: Any = tomlkit.parse(head.files["pyproject.toml"].decode("utf-8-sig"))
    if not before.was_edited(lambda snapshot: read_manifest(snapshot).description):
        document["project"]["description"] = wanted.description

    permissions = {*wanted.permissions, *before.added(lambda snapshot: read_manifest(snapshot).permissions)}
    if permissions != set(manifest.permissions):
        own_table(document)["permissions"] = sorted(permissions)

    chosen = before.added(lambda snapshot: read_manifest(snapshot).dependencies)
    chosen_names = {Requirement(text).name for text in chosen}
    dependencies = {*chosen, *(name for name in wanted.dependencies if name not in chosen_names)}
    if dependencies != set(manifest.dependencies):
        document["project"]["dependencies"] = sorted(dependencies)

    files = {"pyproject.toml": tomlkit.dumps(document), "workflow.py": fresh.files["workflow.py"].decode()}
    if not before.was_edited(lambda snapshot: snapshot.files.get("README.md")):
        files["README.md"] = fresh.files["README.md"].decode()
    return scaffold.with_parameter_table(scaffold.with_files(without_generated_tests(head), files))
