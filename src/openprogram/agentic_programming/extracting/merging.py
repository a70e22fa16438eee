"""Putting replies together: a second try with the first, and the parts of a long document with each other."""

from openprogram.agentic_programming.extracting.spellings import Span
from openprogram.agentic_programming.extracting.values import Tree, Value, data_of, values_of
from openprogram.core.fields import Path

Rivals = dict[Path, list[Value]]
"""For each field that parts disagree on, their values. The first is the one in the merged tree."""

_FULL_WEIGHT = 3


def mended(first: Tree, second: Tree) -> Tree:
    """The first reply, with the second's values for its unfounded ones. Nothing that was found is lost."""
    if not any(value.is_unfounded for _, value in values_of(first)):
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        parts = {name: mended(part, second.get(name, Value(None, is_absent=True))) for name, part in first.items()}
        return {name: part for name, part in parts.items() if name in second or part is first[name]}
    if isinstance(first, list) and isinstance(second, list) and _are_in_step(first, second):
        return list(map(mended, first, second))
    return second if _found(first) <= _found(second) else first


def _are_in_step(first: list[Tree], second: list[Tree]) -> bool:
    """Whether each record of the second reply stands where the first had it."""
    return len(first) == len(second) and all(_found(old) <= _found(new) for old, new in zip(first, second, strict=True))


def _found(tree: Tree) -> set[str]:
    return {str(value.data) for _, value in values_of(tree) if value.span}


def merged(earlier: Tree, later: Tree, rivals: Rivals, shared_until: int, path: Path = ()) -> Tree:
    """Lists are joined. Both parts have seen the text just before the position `shared_until`."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        both = earlier.keys() & later.keys()
        inner = {name: merged(earlier[name], later[name], rivals, shared_until, (*path, name)) for name in both}
        return earlier | later | inner
    if isinstance(earlier, list) and isinstance(later, list):
        return _joined(earlier, later, shared_until)
    if _weight(later) > _weight(earlier):
        rivals.pop(path, None)
        return later
    if isinstance(earlier, Value) and isinstance(later, Value) and _weight(later) == _FULL_WEIGHT:
        known = rivals.get(path, [earlier])
        if all(value.data != later.data for value in known):
            rivals[path] = [*known, later]
    return earlier


def _weight(tree: Tree) -> int:
    """Anything outweighs null, and what was found outweighs what was not."""
    if not isinstance(tree, Value):
        return _FULL_WEIGHT
    if tree.is_absent:
        return 0 if tree.data is None else 1
    return 2 if tree.is_unfounded else _FULL_WEIGHT


def _joined(earlier: list[Tree], later: list[Tree], shared_until: int) -> list[Tree]:
    """A record in the shared text comes from both parts, perhaps cut short in one. The fuller one is kept."""
    rows = list(earlier)
    last_rows = {index: _spans(rows[index]) for index in range(max(len(rows) - len(later) - 100, 0), len(rows))}
    for row in later:
        spans = _spans(row)
        if not spans:
            is_repeated = isinstance(row, Value) and row.is_derived and row.data in map(data_of, earlier)
            rows += [] if is_repeated else [row]
            continue
        is_shared = min(spans)[0] < shared_until
        twins = (index for index, old in last_rows.items() if old and (old <= spans or spans <= old))
        twin = next(twins, None) if is_shared else None
        if twin is None:
            rows.append(row)
        elif last_rows.pop(twin) < spans:
            rows[twin] = row
    return rows


def _spans(tree: Tree) -> set[Span]:
    return {value.span for _, value in values_of(tree) if value.span}
