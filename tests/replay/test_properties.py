"""Generated programs, kills and edits never get a wrong answer; and they do when any rule is broken."""

import itertools
import os
from dataclasses import replace

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st
from support.exploring import seeded
from support.simulation import Violation, World

from openprogram.host.replay import records

names = st.sampled_from("ab")
kinds = st.sampled_from([*["llm", "look", "change", "pay"] * 3, *["read", "write"] * 2, "fail", "crash", "thread"])
step = st.recursive(
    st.tuples(kinds, names),
    lambda inner: (
        st.tuples(st.just("parallel"), st.lists(st.lists(inner, min_size=1, max_size=3), min_size=2, max_size=3))
        | st.tuples(st.just("group"), st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=6,
)
attempts = st.fixed_dictionaries(
    {
        "edit": st.sampled_from([None, None, None, "insert", "insert", "delete", "reverse", "wrap", "tool"]),
        "where": st.integers(0, 5),
        "step": step,
        "fuse": st.none() | st.integers(1, 16),
        "backwards": st.booleans(),
        "keep": st.sampled_from([None, None, None, None, 0, 1, 3]),
    }
)
run_numbers = itertools.count()


def edited(steps, how, where, new):
    at = where % (len(steps) + 1)
    return {
        "insert": [*steps[:at], new, *steps[at:]],
        "delete": [*steps[:at], *steps[at + 1 :]],
        "reverse": steps[::-1],
        "wrap": [("parallel", [[new], steps])],
    }.get(how, steps)


def explore(examples, phases):
    @seeded(examples, phases)
    @given(st.lists(step, min_size=2, max_size=5), st.lists(attempts, min_size=3, max_size=5))
    def live_through(steps, history):
        with pytest.MonkeyPatch.context() as patch:
            world, version = World(f"run{next(run_numbers)}", patch), 0
            for attempt in history:
                steps = edited(steps, attempt["edit"], attempt["where"], attempt["step"])
                version += attempt["edit"] == "tool"
                try:
                    world.attempt(steps, version, **{name: attempt[name] for name in ("fuse", "backwards", "keep")})
                except Violation as violation:
                    raise AssertionError(f"violation: {violation}") from None

    live_through()


def test_no_program_kill_or_edit_gets_a_wrong_answer(workspace):
    explore(int(os.environ.get("REPLAY_EXAMPLES", "150")), [Phase.generate])


def reuse(self, key, *_):
    return next((record for record in self.records.values() if record.key == key and record.row.ended), None)


def as_write(self, call):
    return ADD(self, replace(call, effect="write") if call.effect == "once" else call)


def forgetting_start(self, call):
    return ADD(self, replace(call, discarded=1) if call.state == "open" else call)


ADD = records.Records.add
BREAKS = {
    "1 any prompt matches": {"openprogram.host.attempt.model_calls.digest_with": lambda *_, **__: "same"},
    "1 source is ignored": {
        "openprogram.agentic_programming.recording.identity.source.Source.of_function": lambda *_: "same",
    },
    "1 records answer twice": {"openprogram.host.replay.rules.Replay.take": reuse},
    "2 branches own nothing": {"openprogram.host.replay.rules.last_change": lambda _: 10**9},
    "2 edits free nothing": {"openprogram.host.replay.rules.last_change": lambda _: 0},
    "3 nothing is stale": {"openprogram.host.replay.rules.Branch.horizon": lambda *_: 0},
    "3 joins forget writes": {"openprogram.host.replay.rules.Branch.join": lambda *_: None},
    "4 once goes stale": {"openprogram.host.replay.records.Records.add": as_write},
    "5 fatal failures replay": {"openprogram.host.attempt.session.discardable": lambda *_: []},
    "6 starts are forgotten": {"openprogram.host.replay.records.Records.add": forgetting_start},
    "7 inner records stay": {"openprogram.host.replay.records.Record.family": lambda record: iter([record])},
    "8 nothing is discarded": {"openprogram.host.edits.rewind.Edits._discard_from": lambda *_: None},
    "9 stray threads write": {"openprogram.agentic_programming.recording.records._refuse_stray_write": lambda _: None},
}


@pytest.mark.parametrize("rule", BREAKS)
def test_the_oracle_notices_a_broken_rule(workspace, monkeypatch, rule):
    for target, broken in BREAKS[rule].items():
        monkeypatch.setattr(target, broken)
    with pytest.raises(AssertionError, match="violation"):
        explore(1500, [Phase.generate])
