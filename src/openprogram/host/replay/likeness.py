"""How a new call compares with an earlier one of the same tool: by its arguments, and by its bound values."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from openprogram.core.protocol import Bound, Call, Once
from openprogram.core.values import is_default
from openprogram.core.wire import digest, load
from openprogram.host.replay.records import Record
from openprogram.journal.rows import StoredCall
from openprogram.journal.store import parse

_MOST_PER_VALUE = 20
_RAREST_VALUES = 4


@dataclass(eq=False)
class Earlier:
    """A finished call. `bound` is None if its record does not say what it was bound to."""

    record: Record
    arguments: dict[str, Any]
    bound: Bound | None


class EarlierCalls:
    """The finished calls of one tool. `self_changed` names the data, or its parts, that the tool changes itself."""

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
        self._self_changed_variables = set(variables_in(self.self_changed))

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
        """Oldest first. Of very many, only the first few, and those that share one of the rarest bound values."""
        found: dict[int, Earlier] = {}
        for subject in subjects:
            whole, *by_value = (self._index.get(entry, deque()) for entry in _index_entries(subject, bound))
            rarest = sorted(filter(None, by_value), key=len)[:_RAREST_VALUES]
            for calls in (whole, *rarest):
                while calls and not _is_open(calls[0]):
                    calls.popleft()
                for earlier in islice(filter(_is_open, calls), _MOST_PER_VALUE):
                    found[earlier.record.id] = earlier
        return (found[number] for number in sorted(found))

    def changed_values(self, earlier: Earlier, bound: Bound) -> tuple[str, ...]:
        """The names of the bound values that differ, less what the tool changes itself."""
        return tuple(name for name in differences(earlier.bound or Bound(), bound) if not self._is_self_changed(name))

    def _is_self_changed(self, name: str) -> bool:
        """Data as a whole does not count if the tool changes any of it. Its other parts still do."""
        variable, *parts = name.split("/")
        variable = variable.rstrip("'")
        if not parts:
            return variable in self._self_changed_variables
        around = ("/".join([variable, *parts[:depth], ""]) for depth in range(len(parts) + 1))
        return not self.self_changed.isdisjoint(around)


def differences(old: Bound, new: Bound) -> list[str]:
    before = old.shared | old.own
    now = new.shared | new.own
    counted = (before.keys() & now.keys()) | old.own.keys() | new.own.keys()
    return sorted(name for name in counted if before.get(name) != now.get(name))


def variables_in(names: Iterable[str]) -> list[str]:
    """The author's names for bound values. Ours may have a mark to keep them apart, or go on to name a part."""
    return sorted({name.partition("/")[0].rstrip("'") for name in names})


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
    return [subject, *((subject, name, label) for name, label in (bound.own | bound.shared).items())]


def _values_hash(arguments: dict[str, Any]) -> str:
    return digest(sorted(map(digest, arguments.values())))


def _spellings(arguments: dict[str, Any], defaults: dict[str, Any]) -> set[str]:
    """An argument that is at its default may have been passed before, or left out."""
    without = {name: value for name, value in arguments.items() if not is_default(name, value, defaults)}
    with_one = ({name: default} | without for name, default in defaults.items())
    return {_values_hash(spelling) for spelling in (arguments, without, defaults | arguments, *with_one)}


def _are_same_arguments(old: dict[str, Any], new: dict[str, Any], defaults: dict[str, Any]) -> bool:
    effective = defaults | new
    if not old.keys() <= effective.keys():  # a parameter was renamed
        return digest(list(old.values())) == digest(list(new.values()))
    are_old_kept = all(digest(value) == digest(effective[name]) for name, value in old.items())
    return are_old_kept and all(name in old or is_default(name, value, defaults) for name, value in new.items())
