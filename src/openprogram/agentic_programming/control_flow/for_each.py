"""`for_each`: run one function on many items, and tell the host which item each call belongs to."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, Literal, TypeVar, overload

from openprogram.agentic_programming.calls import lacks
from openprogram.agentic_programming.calls.arguments import require_count
from openprogram.agentic_programming.calls.results import cut
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.bridge import resolve
from openprogram.agentic_programming.context.corrected_item import CorrectedItem
from openprogram.agentic_programming.context.scope import CallGroup, Scope
from openprogram.agentic_programming.control_flow.parallel import run_branches
from openprogram.core.notices import Notice
from openprogram.core.text import item_label, item_name, one_line
from openprogram.core.values import encode, to_plain
from openprogram.core.wire import dumps

Item = TypeVar("Item")
T = TypeVar("T")

MAX_ITEMS = 1_000_000
_MAX_SHOWN_ITEM = 20_000
_MAX_SHOWN_RESULT = 1_000_000


@overload
def for_each(
    items: Iterable[Item],
    function: Callable[[Item], T],
    *,
    keep_going: Literal[False] = False,
    max_concurrency: int | None = None,
) -> list[T]: ...
@overload
def for_each(
    items: Iterable[Item], function: Callable[[Item], T], *, keep_going: bool, max_concurrency: int | None = None
) -> list[T | None]: ...
@ambient
def for_each(
    items: Iterable[Any],
    function: Callable[[Any], Any],
    *,
    keep_going: bool = False,
    max_concurrency: int | None = None,
) -> list[Any]:
    """`function(item)` for each of `items`, several at a time. Returns the results in the items' order.

    If some raise, the others still finish, and then the first error is raised. With `keep_going`, a failed item gives
    None instead, and the run is incomplete.
    """
    listed = _checked_items(items, function)
    if max_concurrency is not None:
        require_count("max_concurrency", max_concurrency, 1)
    name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "item")
    failures: dict[int, str] = {}

    shown = [_shown(item, _MAX_SHOWN_ITEM) for item in listed]
    copy_numbers = _copy_numbers(shown)

    def run_item(index: int) -> Any:
        try:
            with CallGroup("item", name, shown[index], copy_number=copy_numbers.get(index)) as node:
                corrected = _enter_item(node.scope, shown[index], copy_numbers.get(index))
                result = resolve(function(listed[index]))
                if corrected:
                    result = corrected.in_result(result)
                plain = _shown(result, _MAX_SHOWN_RESULT)
                node.shows(plain if isinstance(plain, str) else result)  # with its types, for the page's fields
                if corrected:
                    node.shows_applied(corrected.applied)
                return result
        except Exception as error:
            if not keep_going:
                raise
            failures[index] = one_line(f"{type(error).__name__}: {error}", 300)
            return None

    with CallGroup(
        "parallel", "for_each", {"items": len(listed), "max_concurrency": max_concurrency}, trait="batch"
    ) as batch:
        # The host says how many items to run at once, and for a sample which ones. It stops the run after a sample.
        orders = batch.correction.value if batch.correction else {}
        indexes = orders.get("sample") or range(len(listed))
        if "only" in orders:
            only = set(orders["only"])
            indexes = [index for index in indexes if item_name(shown[index], copy_numbers.get(index)) in only]
        results, errors = run_branches(batch.scope, indexes, run_item, orders.get("width", max_concurrency))
        if errors:
            raise errors[0]
        for index, cause in sorted(failures.items()):
            label = item_label(shown[index]) + (f" ({copy_numbers[index]})" if index in copy_numbers else "")
            lacks.report(Notice(f"The item {label} failed, and gave None. {cause}", label, missing="item"))
        return results


def _copy_numbers(shown: list[Any]) -> dict[int, int]:
    """For each item that equals an earlier one, by its index, which of them it is."""
    counts: Counter[str] = Counter()
    numbers = {}
    for index, name in enumerate(map(item_name, shown)):
        counts[name] += 1
        if counts[name] > 1:
            numbers[index] = counts[name]
    return numbers


def _enter_item(scope: Scope, shown: Any, copy_number: int | None) -> CorrectedItem | None:
    """The corrections that belong to this item, if it is no part of another's work."""
    if not scope.names_items:
        return None
    scope.names_items = False
    if scope.run_info.corrected_items:
        corrections = scope.run_info.corrected_items.get(item_name(shown, copy_number))
        scope.item = CorrectedItem(corrections) if corrections else None
    return scope.item


def _checked_items(items: Iterable[Any], function: Callable[[Any], Any]) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"for_each takes a list of items first, not {type(items).__name__}: for_each(items, function)")
    if not callable(function):
        raise TypeError(
            f"for_each takes a function of one item, such as `lambda item: llm(...)`, not {type(function).__name__}"
        )
    listed = list(islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise ValueError(f"for_each takes at most {MAX_ITEMS:,} items, and got more. Does the iterator ever end?")
    return listed


def _shown(value: Any, limit: int) -> Any:
    """The value as plain data for people to read. One that is too long, or is not data, becomes text."""
    if type(value) is str:
        return cut(value, limit)
    try:
        plain = to_plain(encode(value))
    except Exception:
        plain = _described(value)
    if isinstance(plain, str):
        return cut(plain, limit)
    text = dumps(plain)
    return plain if len(text) <= limit else cut(text, limit)


def _described(value: object) -> str:
    unknown = f"<{type(value).__name__} that cannot be shown>"
    try:
        return unknown if type(value).__repr__ is object.__repr__ else repr(value)
    except Exception:
        return unknown
