"""The changes to a container as data, so that they can be recorded and made again.

An edit is `[path, key, old, new]`, where `old` and `new` are lists. For a dict they hold the key's value, or nothing if
it is absent. For a list they hold the items replaced from the index `key`, or appended if that is None. For a set they
hold the items removed and added.
"""

from collections.abc import Iterator
from typing import Any

from openprogram.agentic_programming.recording.identity.contents import Path, container_of

Edit = list[Any]


def same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # arrays have no one truth value
        return False


def edits_between(old: Any, new: Any, path: Path) -> Iterator[Edit]:
    """Both are plain copies of one container."""
    if isinstance(new, set):
        yield [list(path), None, list(old - new), list(new - old)]
    elif isinstance(new, dict):
        yield from ([list(path), key, [old[key]], []] for key in old.keys() - new.keys())
        for key in [key for key, item in new.items() if key not in old or old[key] is not item]:
            if key not in old or not same(old[key], new[key]):
                yield [list(path), key, [old[key]] if key in old else [], [new[key]]]
    else:
        if type(new) is not list:
            old = list(old)
            new = list(new)
        if len(new) > len(old) and same(new[: len(old)], old):
            yield [list(path), None, [], new[len(old) :]]
            return
        start = 0
        end = 0
        shorter = min(len(old), len(new))
        while start < shorter and old[start] is new[start]:
            start += 1
        while start + end < shorter and old[-1 - end] is new[-1 - end]:
            end += 1
        yield [list(path), start, old[start : len(old) - end], new[start : len(new) - end]]


def apply(value: Any, edit: Edit) -> bool:
    """Make the edit within `value`. Returns whether what it replaced was as it had been."""
    path, key, old, new = edit
    try:
        for step in path:
            value = (value if isinstance(value, tuple) else container_of(value))[step]
        container = container_of(value)
        if isinstance(container, set):
            container.difference_update(old)
            container.update(new)
            return True
        if isinstance(container, dict):
            found = [container[key]] if key in container else []
            if new:
                container[key] = new[0]
            else:
                container.pop(key, None)
            return same(found, old) or (not old and same(found, new))
        if key is None:
            container.extend(new)
            return True
        items = container if type(container) is list else list(container)
        found = items[key : key + len(old)]
        items[key : key + len(old)] = new
        if items is not container:
            container.clear()
            container.extend(items)
        return same(found, old)
    except (LookupError, TypeError, AttributeError):
        return False
