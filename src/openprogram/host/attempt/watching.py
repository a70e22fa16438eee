"""One thread for each open database, which lets its live attempts look at the clock and at the journal."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.2
_SECONDS_PER_ATTEMPT = 0.001  # each tick is a query, so a server with very many open runs looks less often

_ticks: dict[object, set[Callable[[], None]]] = {}
_lock = threading.Lock()


def watch(database: object, tick: Callable[[], None]) -> Callable[[], None]:
    """Call `tick` a few times a second, until the returned function is called."""
    with _lock:
        if database not in _ticks:
            _ticks[database] = set()
            threading.Thread(target=_keep_ticking, args=(database,), daemon=True).start()
        ticks = _ticks[database]
        ticks.add(tick)
    return lambda: ticks.discard(tick)


def _keep_ticking(database: object) -> None:
    while True:
        time.sleep(max(_TICK_SECONDS, len(_ticks[database]) * _SECONDS_PER_ATTEMPT))
        with _lock:
            due = list(_ticks[database])
            if not due:
                del _ticks[database]
                return
        for tick in due:
            tick()
