"""Replayed calls, stored by the thousand in one compressed row.

Such a call only repeats a stored one: it took that record, or it grouped other calls and had that input and outcome.
So a pack holds where each call stands in the graph, and points to the stored call for the rest.
"""

import json
import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any

from openprogram.core.wire import dumps
from openprogram.errors import JournalError
from openprogram.journal.rows import Outline, StoredCall

_TICKS_PER_SECOND = 100


def packed(calls: Sequence[StoredCall]) -> list[Any]:
    """The row of `packs`, less its run, for calls of one attempt in the order of their ids.

    It is written by columns, and each number as its difference from a nearby one, since that compresses best.
    """
    shapes: dict[tuple[Any, ...], int] = {}
    last_repeated: dict[int, int] = {}
    began = calls[0].started_at
    rows = []
    last_id = 0
    last_start = 0
    for call in calls:
        assert call.repeats is not None
        shape = shapes.setdefault(_shape_of(call), len(shapes))
        start = round((call.started_at - began) * _TICKS_PER_SECOND)
        ticks = round(((call.ended_at or call.started_at) - call.started_at) * _TICKS_PER_SECOND)
        up = call.id - call.parent if call.parent else 0
        span = call.ended - call.id if call.ended else 0
        repeated = call.repeats - last_repeated.get(shape, 0)
        rows.append((shape, call.id - last_id, up, call.branch, repeated, span, start - last_start, ticks))
        last_repeated[shape] = call.repeats
        last_id = call.id
        last_start = start
    data = zlib.compress(dumps([began, list(shapes), list(zip(*rows, strict=True))]).encode())
    clock = max(call.ended or call.id for call in calls)
    kinds = " ".join(sorted({call.kind for call in calls}))
    return [calls[0].id, last_id, clock, calls[0].attempt, kinds, data]


def _shape_of(call: StoredCall) -> tuple[Any, ...]:
    """What many calls have in common."""
    return (
        call.kind,
        call.name,
        call.file,
        call.line,
        call.effect,
        call.trait,
        call.state,
        call.source is not None,
        call.is_doubtful,
        call.is_corrected,
        call.fork_hash,
        call.copy_number,
    )


def _opened(data: bytes) -> Any:
    try:
        return json.loads(zlib.decompress(data))
    except (zlib.error, ValueError):
        raise JournalError("The journal is damaged: some replayed calls cannot be read. Restore a copy of it") from None


def outlines(data: bytes, kind: str) -> list[Outline]:
    """The calls of that kind, and any other that is doubtful or corrected."""
    _, shapes, (numbers, ids, ups, branches, _, spans, _, _) = _opened(data)
    wanted = {
        number: (shape[0], shape[6], shape[8], shape[9])
        for number, shape in enumerate(shapes)
        if shape[0] == kind or shape[8] or shape[9]
    }
    return [
        (call_id, call_id - up, branch, call_id + span if span else None, True, *wanted[number])
        for number, call_id, up, branch, span in zip(numbers, accumulate(ids), ups, branches, spans, strict=True)
        if number in wanted
    ]


def unpacked(
    attempt: int, data: bytes, kinds: Collection[str] = (), after: int = 0, until: float = math.inf
) -> Iterator[StoredCall]:
    """The calls without their bodies, with ids above `after` and up to `until`. With `kinds`, only those."""
    began, shapes, (numbers, ids, ups, branches, repeats, spans, starts, ticks) = _opened(data)
    last_repeated = [0 for _ in shapes]
    columns = zip(numbers, accumulate(ids), ups, branches, repeats, spans, accumulate(starts), ticks, strict=True)
    for number, call_id, up, branch, repeated, span, start, duration in columns:
        kind, name, file, line, effect, trait, state, took_record, doubtful, corrected, fork_hash, copy = shapes[number]
        if kinds and kind not in kinds:
            continue
        last_repeated[number] += repeated
        if call_id <= after:
            continue
        if call_id > until:
            return
        started_at = began + start / _TICKS_PER_SECOND
        yield StoredCall(
            id=call_id,
            attempt=attempt,
            parent=call_id - up if up else None,
            branch=branch,
            kind=kind,
            name=name,
            file=file,
            line=line,
            started_at=started_at,
            ended_at=started_at + duration / _TICKS_PER_SECOND,
            effect=effect,
            trait=trait,
            source=last_repeated[number] if took_record else None,
            state=state,
            ended=call_id + span if span else None,
            is_doubtful=doubtful,
            is_corrected=corrected,
            fork_hash=fork_hash,
            copy_number=copy,
            repeats=last_repeated[number],
        )
