"""`update`: fast-forwarding packages to their remotes, all of them or none. Nothing of them runs."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from openprogram.core.git import is_ancestor
from openprogram.core.text import listed
from openprogram.errors import Refused
from openprogram.packages.adding import add_imports, identified, import_warnings
from openprogram.packages.index import Commit, Package, commit_log, list_packages, needs_with_imports
from openprogram.packages.remotes import (
    Upstream,
    fetch_copy,
    fetched_branches,
    take_refs,
    upstream_of,
    without_credentials,
)
from openprogram.packages.repository import fast_forward, require_idle, require_room, staging
from openprogram.packages.snapshot import Snapshot, committed, package_folder, read_commit, working_tree

_COMMITS_SHOWN = 50


@dataclass(frozen=True)
class Update:
    """What came of updating one package. `before` and `commit` are the same if it was up to date.

    `new_permissions` is what it or its imports did not ask for before. `added` are the imports that came with it.
    """

    name: str
    before: str
    commit: str
    version_before: str = ""
    version: str = ""
    commits: tuple[Commit, ...] = ()
    files: tuple[str, ...] = ()
    new_permissions: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Fetched:
    """A remote's `copy`, and the files that the package is to have. They are `head` itself if nothing is new."""

    upstream: Upstream
    copy: Path
    head: Snapshot
    new: Snapshot


def update_packages(names: Sequence[str] = (), *, with_imports: bool = False) -> list[Update]:
    """With no names, every package that follows a branch of a remote."""
    before = {package.name: package for package in list_packages()}
    upstreams = {name: _upstream_to_follow(name) for name in names} or _all_upstreams(before)
    with contextlib.ExitStack() as cleanup:
        fetched = []
        problems = []
        for name, upstream in upstreams.items():
            try:
                fetched.append(_fetch(name, upstream, cleanup.enter_context(staging()), is_named=bool(names)))
            except Refused as refusal:
                problems.append(str(refusal))
        if problems:
            others = " To update the others, name them." if fetched else ""
            raise Refused("\n".join([*problems, f"Nothing was updated.{others}"]))
        updates = [_apply(each) for each in fetched]
    if with_imports:
        updates = [_with_imports(update) for update in updates]
    after = {package.name: package for package in list_packages()}
    return [_compared(update, before, after) for update in updates]


def _upstream_to_follow(name: str) -> Upstream:
    folder = package_folder(name)
    upstream = upstream_of(folder)
    if upstream is None:
        raise Refused(f"{name} has no remote to update from. Give it one: git -C {folder} remote add origin URL")
    if not upstream.branch:
        raise Refused(f"{name} is on no branch, so it has none to follow. Choose one: git -C {folder} switch BRANCH")
    return upstream


def _all_upstreams(packages: dict[str, Package]) -> dict[str, Upstream]:
    found = {name: upstream_of(package_folder(name)) for name, package in packages.items() if package.commit}
    return {name: upstream for name, upstream in found.items() if upstream and upstream.branch}


def _fetch(name: str, upstream: Upstream, copy: Path, *, is_named: bool) -> _Fetched:
    """Changes nothing of the package. One that was not named, and has nothing to get, may well be under work."""
    folder = package_folder(name)
    head = committed(name)
    shown = without_credentials(upstream.url)
    fetch_copy(upstream.url, copy, reference=folder)
    commit = fetched_branches(copy).get(upstream.branch)
    if commit is None and is_named:
        raise Refused(f"{name} follows the branch {upstream.branch}, which {shown} does not have.")
    if commit is None or is_ancestor(folder, commit, head.commit):
        if is_named:
            _require_unedited(head, head)
        return _Fetched(upstream, copy, head, head)
    if not is_ancestor(copy, head.commit, commit):
        raise Refused(
            f"{name} has diverged from {shown}: each has commits that the other lacks. "
            f"Merge them yourself, with `git -C {folder} pull`."
        )
    try:
        new = identified(read_commit(name, copy, commit), shown)
    except Refused as refusal:
        raise Refused(f"The newest commit of {name} is unfit. {refusal}") from None
    if new.name != name:
        raise Refused(f"{shown} now holds the package {new.name}, not {name}. Get that with `openprogram add`.")
    require_idle(folder)
    _require_unedited(head, new)
    return _Fetched(upstream, copy, head, new)


def _require_unedited(head: Snapshot, new: Snapshot) -> None:
    if edited := working_tree(head.name).differences(head):
        raise Refused(
            f"{head.name} has local edits, in {listed(edited)}. "
            f"Take them back, or put them aside: git -C {package_folder(head.name)} stash --include-untracked"
        )
    require_room(head, new)


def _apply(fetched: _Fetched) -> Update:
    head = fetched.head
    new = fetched.new
    moved_tags = take_refs(package_folder(head.name), fetched.copy, fetched.upstream.remote)
    warnings = tuple(f"The tag {tag} of {head.name} differs at its remote. Yours is kept." for tag in moved_tags)
    if new is head:
        return Update(head.name, head.commit, head.commit, warnings=warnings)
    _require_unedited(head, new)  # fetching the others took time
    fast_forward(head, new)
    commits = tuple(commit_log(head.name, _COMMITS_SHOWN, after=head.commit))
    files = tuple(new.differences(head))
    return Update(head.name, head.commit, new.commit, commits=commits, files=files, warnings=warnings)


def _with_imports(update: Update) -> Update:
    try:
        return replace(update, added=tuple(add_imports(update.name)))
    except Refused as refusal:  # the update itself is done, and must still be reported
        return replace(update, warnings=(*update.warnings, str(refusal)))


def _compared(update: Update, before: dict[str, Package], after: dict[str, Package]) -> Update:
    name = update.name
    asked = needs_with_imports(name, before)
    new = [permission for permission in needs_with_imports(name, after) if not _is_covered(permission, asked)]
    return replace(
        update,
        version_before=before[name].version,
        version=after[name].version,
        new_permissions=tuple(new),
        warnings=(*update.warnings, *import_warnings(name)),
    )


def _is_covered(permission: str, asked: dict[str, str]) -> bool:
    """`http=HOST` allows more than `http` does, and `write=PATH` may lie outside the workspace."""
    kind, _, path = permission.partition("=")
    is_in_workspace = kind == "write" and not path.startswith(("/", "~")) and ".." not in path.split("/")
    return permission in asked or (is_in_workspace and "write" in asked)
