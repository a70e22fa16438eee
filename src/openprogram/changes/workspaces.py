"""Where a run keeps its changes: one store for each workspace that it has written in."""

import os
from pathlib import Path

_MARKER = "workspace"
_LATER = "other-workspace-"


def stores(folder: Path, workspace: str) -> dict[str, Path]:
    """Each workspace's store. `folder` is the run's, and `workspace` is the one that it has now."""
    folders = [store for store in (folder, *sorted(folder.glob(f"{_LATER}*"))) if (store / "changes.db").exists()]
    found = {workspace_of(store) or workspace: store for store in folders}
    moved = [old for old in found if not os.path.isdir(old)]
    if moved and workspace not in found:
        found[workspace] = found.pop(moved[-1])
    return found


def store_for(folder: Path, workspace: str) -> Path:
    """It may not exist yet."""
    found = stores(folder, workspace)
    return found.get(workspace) or (folder / f"{_LATER}{len(found)}" if found else folder)


def store_to_write(folder: Path, workspace: str) -> Path:
    store = store_for(folder, workspace)
    store.mkdir(0o700, parents=True, exist_ok=True)
    if workspace_of(store) != workspace:
        (store / f"{_MARKER}.new").write_bytes(os.fsencode(workspace))
        (store / f"{_MARKER}.new").replace(store / _MARKER)
    return store


def record_workspace(folder: Path, workspace: str) -> None:
    """Call this before a run's workspace changes, since a store of format 1 does not know its own."""
    if (folder / "changes.db").exists() and workspace_of(folder) is None:
        store_to_write(folder, workspace)


def workspace_of(store: Path) -> str | None:
    """None for a store of format 1, which did not record it."""
    try:
        return os.fsdecode((store / _MARKER).read_bytes())
    except FileNotFoundError:
        return None


def home_of(store: Path) -> Path:
    return store.parents[2 if store.name.startswith(_LATER) else 1]
