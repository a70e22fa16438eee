"""How a new call compares with an earlier one of the same tool: by its arguments, and by its bound values."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from openprogram.core.protocol import Bound, Call, Once
from openprogram.core.wire import digest, dumps, load
from openprogram.host.replay.records import Record
from openprogram.journal.rows import StoredCall
from openprogram.journal.store import parse

MOST_COMPARED = 200


@dataclass(eq=False)
class Earlier:
    """A finished call. `bound` is None if its record does not say what it was bound to."""

    record: Record
    arguments: dict[str, Any]
    bound: Bound | None


class EarlierCalls:
    """The finished calls of one tool. `self_changed` names the data that the tool changes itself."""

    def __init__(self, calls: Iterable[tuple[Record, StoredCall]]) -> None:
        self.by_id: dict[int, Earlier] = {}
        self.self_changed: set[str] = set()
        self._argument_counts: Counter[str] = Counter()
        self._index: dict[object, deque[Earlier]] = defaultdict(deque)
        for record, row in calls:
            arguments = parse(row.input or "{}")
            bound = load(Bound, parse(row.bound)) if row.bound else None
            earlier = self.by_id[record.id] = Earlier(record, arguments if isinstance(arguments, dict) else {}, bound)
            self.self_changed.update(parse(row.outcome or "{}").get("changed_names", ()))
            values = _values_hash(earlier.arguments)
            self._argument_counts[values] += 1
            for subject in filter(None, (values, row.once_key)):
                for entry in _index_entries(subject, bound or Bound()):
                    self._index[entry].append(earlier)

    def with_key(self, once: Once) -> list[Earlier]:
        """The untaken calls to which their author gave this key."""
        return list(self._untaken([once.key], once.bound))

    def with_arguments(self, call: Call) -> list[Earlier]:
        """The untaken calls with the same arguments, allowing for new defaults and renamed parameters."""
        once = call.once or Once()
        found = self._untaken(_spellings(call.input, once.defaults), once.bound)
        return [earlier for earlier in found if _are_same_arguments(earlier.arguments, call.input, once.defaults)]

    def count_with_arguments(self, arguments: dict[str, Any]) -> int:
        return self._argument_counts[_values_hash(arguments)]

    def _untaken(self, subjects: Iterable[str], bound: Bound) -> Iterator[Earlier]:
        """Oldest first. Of very many, only the first few, and the first few that share each of these bound values."""
        found: dict[int, Earlier] = {}
        for subject in subjects:
            for entry in _index_entries(subject, bound):
                calls = self._index.get(entry, deque())
                while calls and not _is_open(calls[0]):
                    calls.popleft()
                for earlier in islice(filter(_is_open, calls), MOST_COMPARED):
                    found[earlier.record.id] = earlier
        return (found[number] for number in sorted(found))

    def changed_values(self, earlier: Earlier, bound: Bound) -> tuple[str, ...]:
        """The names of the bound values that differ, less the data that the tool changes itself."""
        old = earlier.bound or Bound()
        before = old.shared | old.own
        now = bound.shared | bound.own
        counted = (before.keys() & now.keys()) | old.own.keys() | bound.own.keys()
        ignored = {name.rstrip("'") for name in self.self_changed}
        changed = {name.rstrip("'") for name in counted if before.get(name) != now.get(name)}
        return tuple(sorted(changed - ignored))


def shared_argument_count(earlier: Earlier, call: Call) -> int:
    return sum(call.input.get(name) == value for name, value in earlier.arguments.items())


def are_like_requests(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether two HTTP requests go to one host, with the same path or the same body."""
    old_url = urlsplit(old["url"])
    new_url = urlsplit(new["url"])
    if (old["method"], old_url.netloc) != (new["method"], new_url.netloc):
        return False
    return old_url.path == new_url.path or (old.get("json") is not None and old["json"] == new["json"])


def _is_open(earlier: Earlier) -> bool:
    return not (earlier.record.taken or earlier.record.discarded)


def _index_entries(subject: str, bound: Bound) -> list[object]:
    return [subject, *((subject, name, label) for name, label in bound.own.items())]


def _values_hash(arguments: dict[str, Any]) -> str:
    return digest(sorted(map(digest, arguments.values())))


def _spellings(arguments: dict[str, Any], defaults: dict[str, Any]) -> set[str]:
    """An argument that is at its default may have been passed before, or left out."""
    without = {name: value for name, value in arguments.items() if not _is_default(name, value, defaults)}
    with_one = ({name: default} | without for name, default in defaults.items())
    return {_values_hash(spelling) for spelling in (arguments, without, defaults | arguments, *with_one)}


def _is_default(name: str, value: Any, defaults: dict[str, Any]) -> bool:
    return name in defaults and dumps(value) == dumps(defaults[name])


def _are_same_arguments(old: dict[str, Any], new: dict[str, Any], defaults: dict[str, Any]) -> bool:
    effective = defaults | new
    if not old.keys() <= effective.keys():  # a parameter was renamed
        return digest(list(old.values())) == digest(list(new.values()))
    are_old_kept = all(digest(value) == digest(effective[name]) for name, value in old.items())
    return are_old_kept and all(name in old or _is_default(name, value, defaults) for name, value in new.items())
