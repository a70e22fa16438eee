"""A correction takes the items that a stopped or sampled run has, and starts no other."""

import pytest
from support.provider import MockProvider

import openprogram

DRAFT = """
def workflow():
    names = list_files("*.txt")
    first = for_each(names, lambda name: {"word": llm(f"First {name}")}, max_concurrency=1)
    return [first, for_each(names, lambda name: llm(f"Second {name}"), max_concurrency=1)]
"""


@pytest.fixture
def mock(workspace, tmp_path, monkeypatch):
    for name in "bcde":
        (workspace / f"{name}.txt").write_text(name)
    (tmp_path / "draft.py").write_text(DRAFT)
    with MockProvider(lambda request: "wrong") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.mark.parametrize("stop", [{"max_calls": 2}, {"sample": 2}])
def test_correction_starts_no_item_even_if_a_file_has_come(mock, workspace, tmp_path, stop):
    assert openprogram.run(tmp_path / "draft.py", run_id="r", **stop).status == "paused"
    (workspace / "a.txt").write_text("a")
    corrected = openprogram.correct("r", "b.txt", {"word": "right"}, max_calls=100)
    [entry] = corrected.pending
    assert (corrected.status, entry["tried"], entry["total"]) == ("paused", 2, 5)
    assert entry["items"][0]["result"] == {"word": "right"}
    assert len(mock.requests) == 2
    finished = openprogram.resume("r")
    assert [row["word"] for row in finished.result[0]] == ["wrong", "right", "wrong", "wrong", "wrong"]
    assert len(mock.requests) == 10


def test_correction_does_not_begin_a_later_for_each(mock, tmp_path):
    openprogram.run(tmp_path / "draft.py", run_id="r", max_calls=4)
    corrected = openprogram.correct("r", "b.txt", {"word": "right"}, max_calls=100)
    assert (corrected.status, len(mock.requests)) == ("cancelled", 4)
    assert "The correction is made" in corrected.error.message
    assert openprogram.resume("r").result[0][0] == {"word": "right"}


def test_larger_sample_keeps_the_items_of_a_stopped_run_that_was_corrected(mock, tmp_path):
    openprogram.run(tmp_path / "draft.py", run_id="r", max_calls=2)
    assert openprogram.correct("r", "b.txt", {"word": "right"}).pending[0]["size"] == 2
    [entry] = openprogram.resume("r", sample=3, max_calls=100).pending
    assert ([item["item"] for item in entry["items"]], len(mock.requests)) == (["b.txt", "c.txt", "d.txt"], 3)
