"""A program written against a release keeps working in every later one."""

import pytest
from release import surface


def test_nothing_that_was_public_is_removed_or_narrowed():
    assert surface.broken(surface.listed(), surface.current()) == []


def test_all_that_is_public_is_listed():
    assert sorted(set(surface.current()) - set(surface.listed())) == [], "List them: python tests/release/surface.py"


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("f(a, b=1, *, c=2, **rest)", True),
        ("f(a, b=1, d=0, *, c=2, e=3, **rest)", True),
        ("f(a=0, b=1, c=2, **rest)", True),
        ("g(a, b=1, *, c=2, **rest)", False),
        ("f", False),
        ("f(x, b=1, *, c=2, **rest)", False),
        ("f(a, d=0, b=1, *, c=2, **rest)", False),
        ("f(a, b=5, *, c=2, **rest)", False),
        ("f(a, b, *, c=2, **rest)", False),
        ("f(a, *, b=1, c=2, **rest)", False),
        ("f(a, /, b=1, *, c=2, **rest)", False),
        ("f(a, b=1, *, c=2, d, **rest)", False),
        ("f(a, b=1, *, c=2)", False),
    ],
)
def test_the_guard_tells_an_addition_from_a_break(new, is_compatible):
    old = ["f(a, b=1, *, c=2, **rest)"]
    assert surface.broken(old, [new]) == ([] if is_compatible else old)


def test_the_guard_misses_no_flag_or_base_class():
    old = ["command do --id VALUE", "Error derives from OSError"]
    assert surface.broken(old, ["command do --id", "Error derives from Exception"]) == old
