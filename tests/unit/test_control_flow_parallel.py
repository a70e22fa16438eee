import threading

import pytest

from openprogram import llm, parallel, scripted


def test_results_keep_the_input_order_and_nest():
    with scripted(str.upper):
        nested = parallel([lambda a=a: parallel([lambda b=b: llm(a + b) for b in "xy"]) for a in "ab"])
    assert nested == [["AX", "AY"], ["BX", "BY"]]


def test_256_branches_run_at_once():
    barrier = threading.Barrier(256, timeout=60)
    with scripted([]):
        assert sorted(parallel([barrier.wait] * 256)) == list(range(256))


def test_max_concurrency_of_one_runs_in_order():
    order = []
    with scripted([]):
        parallel([lambda n=n: order.append(n) for n in range(50)], max_concurrency=1)
    assert order == list(range(50))


def test_others_finish_and_the_first_error_by_position_is_raised():
    second_failed, finished = threading.Event(), []

    def first():
        second_failed.wait(60)
        raise KeyError("first")

    def second():
        second_failed.set()
        raise ValueError("second")

    with scripted([]), pytest.raises(KeyError):
        parallel([first, second, lambda: finished.append(True)])
    assert finished


def test_errors_can_be_returned_in_place():
    with scripted([]):
        fine, error = parallel([lambda: 1, lambda: 1 / 0], return_exceptions=True)
    assert (fine, type(error)) == (1, ZeroDivisionError)


def test_called_results_are_refused():
    with scripted([]), pytest.raises(TypeError, match="lambda"):
        parallel(["already computed"])
