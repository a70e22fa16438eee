"""A batch's items are listed from a few columns of their calls."""

from openprogram.core.settings import Settings
from openprogram.journal import Attempt, StoredCall, Target
from openprogram.journal.items import Items, batches
from openprogram.journal.rows import CLOSE, UNFOUNDED


def test_items_have_their_state_and_the_marks_of_their_calls(journal):
    calls = [
        StoredCall(1, 1, None, "", "parallel", "for_each", trait="batch", input='{"items": 3}'),
        StoredCall(2, 1, 1, "1.", "item", "item", ended_at=1.0),
        StoredCall(3, 1, 2, "1.", "llm", "judge", state="done", is_doubtful=CLOSE),
        StoredCall(4, 1, 1, "0.", "item", "item", state="done", is_corrected=1),
        StoredCall(5, 1, 4, "0.", "llm", "extract", state="done", is_doubtful=UNFOUNDED),
    ]
    with journal.create("r", Target("task", "A task"), Settings(), Attempt(1)) as claim:
        claim.save(calls=calls)
    [batch] = batches(journal, "r", 1)
    found = [(each.state, each.doubtful, each.has_unfounded, each.corrected) for each in Items(journal, "r", batch).all]
    assert found == [("done", False, True, True), ("stopped", True, False, False)]
