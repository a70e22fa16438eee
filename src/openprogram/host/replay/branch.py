"""A branch of a running program, and the writes that come before its next call."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from openprogram.core.globs import matches
from openprogram.core.protocol import FIRST_TASK_INDEX, FileUse


@dataclass(slots=True)
class Branch:
    """Each write is known by the position at which it ended. An untargeted one may have touched any file."""

    name: str = ""
    outer: "Branch | None" = None
    last_untargeted_write: int = 0
    last_file_writes: dict[str, int] = field(default_factory=dict)
    last_write: int = 0
    in_task: bool = False

    def fork(self, index: int) -> "Branch":
        return Branch(
            name=f"{self.name}{index}.",
            outer=self,
            last_untargeted_write=self.last_untargeted_write,
            last_write=self.last_write,
            in_task=self.in_task or index >= FIRST_TASK_INDEX,
        )

    def join(self, other: "Branch") -> None:
        self.wrote(None, other.last_untargeted_write)
        for path, position in other.last_file_writes.items():
            self.wrote(path, position)

    def wrote(self, path: str | None, position: int) -> None:
        """A write ended: to one file, or with None to anything."""
        self.last_write = max(self.last_write, position)
        if path is None:
            self.last_untargeted_write = max(self.last_untargeted_write, position)
        else:
            self.last_file_writes[path] = max(self.last_file_writes.get(path, 0), position)

    def horizon(self, file: FileUse | None) -> int:
        """A record that started before this position is stale for a call that touches `file`, or anything."""
        if file is None or not self.last_write:
            return self.last_write
        horizon = self.last_untargeted_write
        for branch in self._with_outer_branches():
            if not file.is_glob:
                horizon = max(horizon, branch.last_file_writes.get(file.path, 0))
                continue
            for path, position in branch.last_file_writes.items():
                if position > horizon and (path.endswith(".gitignore") or matches(file.path, path)):
                    horizon = position
        return horizon

    def _with_outer_branches(self) -> "Iterator[Branch]":
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.outer
