"""Decide what to change in a file's table, and what conflicts with the person's edits."""

from typing import Any

from openprogram.tables.matching import Link, Matching
from openprogram.tables.spelling import is_same, text_of
from openprogram.tables.table import Table, quoted
from openprogram.tables.versions import Changes, Versions, cell


class Reconciler:
    def __init__(self, versions: Versions, matching: Matching, *, overwrite: bool) -> None:
        self._versions = versions
        self._matching = matching
        self._overwrite = overwrite
        self._changes = Changes()

    def changes(self) -> Changes:
        versions = self._versions
        changes = self._changes
        if self._matching.conflict and not self._run_wins(self._matching.conflict):
            changes.rows = [(row, {}) for row in range(len(versions.file))]
            return changes
        dropped = [column for column in versions.base.columns if column not in versions.new.columns]
        absent = [column for column in versions.new.columns if column not in versions.file.columns]
        changes.removed_columns = list(filter(self._removes_column, dropped))
        changes.added_columns = list(filter(self._adds_column, absent))
        columns = [column for column in versions.new.columns if column not in absent] + changes.added_columns
        twins = self._renamed_by_both()
        links = [link for link in self._matching.links if self._keeps_row(link) and link not in twins]
        for link in self._ordered(links):
            cells = self._cells(link, columns)
            if link.file is not None or any(map(text_of, cells.values())):
                changes.rows.append((link.file, cells))
        return changes

    def _run_wins(self, conflict: str) -> bool:
        self._changes.conflicts.append(conflict)
        return self._overwrite

    def _removes_column(self, column: str) -> bool:
        versions = self._versions
        if column not in versions.file.columns:
            return False
        for link in self._matching.links:
            if link.file is None:
                continue
            if versions.is_formula(column, link.file) or versions.person_changed(column, link.base, link.file):
                yours = self._yours(column, link)
                return self._run_wins(f"{self._place(link, column)}: you have {yours}, and the run removed the column.")
        return True

    def _adds_column(self, column: str) -> bool:
        if column not in self._versions.base.columns or self._matching.conflict:
            return True
        for link in self._matching.links:
            if link.new is not None and self._versions.run_changed(column, link.base, link.new):
                runs = _shown(self._versions.new, column, link.new)
                deleted = "you deleted or renamed the column"
                return self._run_wins(f"{self._place(link, column)}: {deleted}, and the run has {runs}.")
        return False

    def _keeps_row(self, link: Link) -> bool:
        versions = self._versions
        if link.new is None:
            if link.file is None or self._matching.run_stands:
                return False
            if link.base is None:
                return True
            column = versions.edited_column(link.base, link.file)
            if column is None:
                return False
            yours = self._yours(column, link)
            return not self._run_wins(f"{self._place(link, column)}: you have {yours}, and the run removed the row.")
        if link.file is not None or link.base is None:
            return True
        for column in versions.new.columns:
            if column in versions.base.columns and versions.run_changed(column, link.base, link.new):
                runs = _shown(versions.new, column, link.new)
                deleted = "you deleted or renamed the row"
                return self._run_wins(f"{self._place(link, column)}: {deleted}, and the run has {runs}.")
        return False

    def _renamed_by_both(self) -> set[Link]:
        """Where each side gave one row another key, the row of the side that loses."""
        versions = self._versions
        key = self._matching.key
        others = [column for column in versions.shared if column != key and not versions.formulas.get(column)]
        if key is None or not others:
            return set()

        def only_in(side: int, table: Table) -> dict[tuple[Any, ...], Link]:
            links = [link for link in self._matching.links if link[side] is not None and link.count(None) == 2]
            return {
                tuple(versions.spellings[column].meaning(cell(table, column, link[side])) for column in others): link
                for link in links
            }

        gone, yours, runs = map(only_in, range(3), (versions.base, versions.file, versions.new))
        losers = set()
        for rest, link in gone.items():
            if rest in yours and rest in runs:
                run_wins = self._run_wins(self._both_changed(key, Link(link.base, yours[rest].file, runs[rest].new)))
                losers.add(yours[rest] if run_wins else runs[rest])
        return losers

    def _ordered(self, links: list[Link]) -> list[Link]:
        """In the run's order if only the run has sorted the rows. Rows that are not the run's keep their places."""
        known = [link for link in links if link.base is not None]
        in_file = [link.base or 0 for link in known if link.file is not None]
        in_new = [link.new for link in sorted(known, key=lambda link: link.base or 0) if link.new is not None]
        if not self._matching.run_stands and (in_file != sorted(in_file) or in_new == sorted(in_new)):
            return links
        runs = iter(sorted((link for link in links if link.new is not None), key=lambda link: link.new or 0))
        return [link if link.new is None else next(runs) for link in links]

    def _cells(self, link: Link, columns: list[str]) -> dict[str, Any]:
        if link.new is None:
            return {}
        new = self._versions.new.columns
        return {column: new[column][link.new] for column in columns if self._writes(column, link)}

    def _writes(self, column: str, link: Link) -> bool:
        versions = self._versions
        if link.file is None or column not in versions.file.columns:
            return True
        old = cell(versions.base, column, link.base)
        value = cell(versions.new, column, link.new)
        if is_same(old, value):
            return False
        current = cell(versions.file, column, link.file)
        is_formula = versions.is_formula(column, link.file)
        if is_same(current, value):
            return False
        if not is_formula and not versions.person_changed(column, link.base, link.file):
            return True
        if versions.spellings[column].holds(current, value) or not versions.run_changed(column, link.base, link.new):
            return False
        return self._run_wins(self._both_changed(column, link))

    def _both_changed(self, column: str, link: Link) -> str:
        runs = _shown(self._versions.new, column, link.new)
        return f"{self._place(link, column)}: you have {self._yours(column, link)}, and the run has {runs}."

    def _yours(self, column: str, link: Link) -> str:
        if self._versions.is_formula(column, link.file):
            return "a formula"
        return _shown(self._versions.file, column, link.file)

    def _place(self, link: Link, column: str) -> str:
        versions = self._versions
        key = self._matching.key
        row = str((link.file or 0) + 1)
        if key is not None:
            names = map(cell, (versions.base, versions.file, versions.new), [key] * 3, link)
            row = next((quoted(name) for name in map(text_of, names) if name), row)
        return f"Row {row}, column {quoted(column)}"


def _shown(table: Table, column: str, row: int | None) -> str:
    text = text_of(cell(table, column, row))
    return quoted(text) if text else "an empty cell"
