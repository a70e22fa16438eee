"""Putting replies together: a second try with the first, and the parts of a long document with each other."""

from collections import Counter
from itertools import zip_longest

from openprogram.agentic_programming.extracting.spellings import Span
from openprogram.agentic_programming.extracting.values import Fixed, Tree, Value, data_of, values_of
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


def merged(earlier: Tree, later: Tree, rivals: Rivals, path: Path = ()) -> Tree:
    """Lists are joined. Where the parts differ on a field, the earlier value stays, and `rivals` gets both."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        both = earlier.keys() & later.keys()
        inner = {name: merged(earlier[name], later[name], rivals, (*path, name)) for name in both}
        return earlier | later | inner
    if isinstance(earlier, Fixed) and isinstance(later, Fixed):
        pairs = zip_longest(earlier, later, fillvalue=Value(None, is_absent=True))
        return Fixed(merged(old, new, rivals, (*path, index)) for index, (old, new) in enumerate(pairs))
    if isinstance(earlier, list) and isinstance(later, list):
        return _joined(earlier, later)
    if _weight(later) > _weight(earlier):
        rivals.pop(path, None)
        return later
    if isinstance(earlier, Value) and isinstance(later, Value) and _weight(later) == _FULL_WEIGHT:
        known = rivals.get(path, [earlier])
        may_add_up = later.is_derived and type(later.data) in (int, float)  # each part may have counted its own
        if may_add_up or all(value.data != later.data for value in known):
            rivals[path] = [*known, later]
    return earlier


def _weight(tree: Tree) -> int:
    """Anything outweighs null, and what was found outweighs what was not."""
    if not isinstance(tree, Value):
        return _FULL_WEIGHT
    if tree.is_absent:
        return 0 if tree.data is None else 1
    return 2 if tree.is_unfounded else _FULL_WEIGHT


def _joined(earlier: list[Tree], later: list[Tree]) -> list[Tree]:
    """A record in the shared text comes from both parts, perhaps cut short in one. Its own places show that."""
    if _are_labels(earlier) and _are_labels(later):
        known = list(map(data_of, earlier))
        return earlier + [label for label in later if data_of(label) not in known]
    rows = list(earlier)
    recent = max(len(rows) - len(later) - 100, 0)
    own = dict(enumerate(_own_spans(rows[recent:]), recent))
    owners = {span: index for index, spans in own.items() for span in spans}
    paired = set()
    for row, spans in zip(later, _own_spans(later), strict=True):
        twins = Counter(owners[span] for span in spans if span in owners and owners[span] not in paired)
        twin = max(sorted(twins), key=twins.__getitem__, default=None)
        if twin is None or _differ(rows[twin], row, own[twin] | spans):
            rows.append(row)
        else:
            paired.add(twin)
            rows[twin] = _as_one(rows[twin], row)
    return rows


def _are_labels(rows: list[Tree]) -> bool:
    """Such as tags or topics. A list that has a value for each row of the text would repeat some."""
    labels = {row.data for row in rows if isinstance(row, Value) and isinstance(row.data, str) and not row.is_sought}
    return len(labels) == len(rows)


def _own_spans(rows: list[Tree]) -> list[set[Span]]:
    """Without those that rows share, such as a heading's date, unless a row has no other."""
    spans = list(map(spans_of, rows))
    uses = Counter(span for row in spans for span in row)
    return [{span for span in row if uses[span] == 1} or row for row in spans]


def _differ(one: Tree, other: Tree, own: set[Span]) -> bool:
    """Whether the text states a field for each in a place of its own. Then they are two records that share a value."""
    others = dict(values_of(other))
    for path, value in values_of(one):
        rival = others.get(path, value)
        if value.data == rival.data or any(isinstance(step, int) for step in path[1:]):
            continue
        if (
            value.span in own
            and rival.span in own
            and (value.span[1] <= rival.span[0] or rival.span[1] <= value.span[0])
        ):
            return True
    return False


def _as_one(earlier: Tree, later: Tree) -> Tree:
    """The fuller of the two. A record with a list of its own may run on through many parts, so its lists are joined."""
    if isinstance(earlier, dict) and any(isinstance(part, list) and spans_of(part) for part in earlier.values()):
        return merged(earlier, later, {})
    return max(earlier, later, key=lambda row: sum(end - start for start, end in spans_of(row)))


def spans_of(tree: Tree) -> set[Span]:
    return {value.span for _, value in values_of(tree) if value.span}
