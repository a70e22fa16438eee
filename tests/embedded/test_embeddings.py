"""The embedding model, through its real download."""

import os

import pytest

from openprogram.core.protocol import Message, ModelRequest
from openprogram.embedded.engine import LocalProvider, weights
from openprogram.embedded.engine.embeddings import Embedder
from openprogram.errors import Refused
from openprogram.models import Control

TEXTS = ["The cat sits outside", "A man is playing guitar", "The new movie is so great"]


@pytest.fixture(scope="module")
def folder():
    try:
        return weights.folder_of(weights.ENGLISH_EMBEDDER, Control(), may_download=True)
    except Refused as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_similarity_follows_meaning_and_not_shared_words(folder):
    scores = Embedder(folder).similarities("The film was wonderful", TEXTS)
    assert scores[2] > 0.5 > 0.2 > max(scores[:2])


def test_text_gets_the_same_score_alone_and_in_a_batch(folder):
    alone = [Embedder(folder).similarities("A kitten \ud800", [text])[0] for text in TEXTS]
    assert Embedder(folder).similarities("A kitten \ud800", TEXTS) == pytest.approx(alone, abs=1e-4)


def test_failed_download_is_a_warning_and_gives_no_scores(monkeypatch):
    def refuse(*arguments, **options):
        raise Refused("No connection")

    monkeypatch.setattr(weights, "folder_of", refuse)
    monkeypatch.setattr(LocalProvider, "check", lambda self: None)
    request = ModelRequest((Message("user", "A kitten"),), choices=tuple(TEXTS), similarity=True)
    reply = LocalProvider(None, named=True).complete(request, Control())
    assert reply.probabilities is None
    assert "No connection" in reply.warnings[0]
