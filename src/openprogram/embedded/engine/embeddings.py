"""How alike two texts are in meaning, by a small BERT model. It is small enough to run on NumPy."""

import json
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from threadpoolctl import ThreadpoolController
from tokenizers import Tokenizer

Floats = NDArray[np.float32]

_WORD_VECTORS = "embeddings.word_embeddings.weight"
_MAX_TOKENS = 128  # what the model was trained on
_MAX_CHARACTERS = 2000
_BATCH = 16
_REMEMBERED = 4096
_lock = threading.Lock()
_pools = ThreadpoolController()


def compare(folder: Path, text: str, others: Sequence[str]) -> dict[str, float]:
    """The cosine between `text` and each of the others, by the model in `folder`."""
    with _lock, _pools.limit(limits=1):  # more threads would spin while the language model has the cores
        scores = _load(folder).similarities(text, others)
    return {other: round(score, 4) for other, score in zip(others, scores, strict=True)}


@cache
def _load(folder: Path) -> "Embedder":
    return Embedder(folder)


class Embedder:
    """The model in a folder of Hugging Face files. Of its word vectors, only those in use are read."""

    def __init__(self, folder: Path) -> None:
        self._config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        stored = safe_open(folder / "model.safetensors", "numpy")
        self._word_vectors = stored.get_slice(_WORD_VECTORS)
        layers = set(stored.keys()) - {_WORD_VECTORS}
        self._weights: dict[str, Floats] = {name: stored.get_tensor(name) for name in layers}
        self._known: dict[str, Floats] = {}

    def similarities(self, text: str, others: Sequence[str]) -> list[float]:
        """Not for two threads at once."""
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        new = [each for each in dict.fromkeys([text, *others]) if each not in self._known]
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            self._known.update(zip(batch, self._embed(batch), strict=True))
        return [float(self._known[text] @ self._known[other]) for other in others]

    def _embed(self, texts: list[str]) -> list[Floats]:
        """The texts' tokens go through the layers as one matrix, which is split at `ends` for attention."""
        cut = (text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts)
        tokens = [self._tokenizer.encode(text, padding=None).ids[:_MAX_TOKENS] for text in cut]
        ends = np.cumsum([len(ids) for ids in tokens])[:-1].tolist()
        states = np.concatenate([self._input_states(ids) for ids in tokens])
        states = self._norm("embeddings", states)
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{number}", states, ends)
        means = [part.mean(axis=0) for part in np.split(states, ends)]
        return [mean / np.linalg.norm(mean) for mean in means]

    def _input_states(self, ids: list[int]) -> Floats:
        words: Floats = np.stack([self._word_vectors[token] for token in ids])
        positions = self._weights["embeddings.position_embeddings.weight"][: len(ids)]
        token_type: Floats = self._weights["embeddings.token_type_embeddings.weight"][0]
        return words + positions + token_type

    def _layer(self, name: str, states: Floats, ends: list[int]) -> Floats:
        parts = [self._linear(f"{name}.attention.self.{part}", states) for part in ("query", "key", "value")]
        attended = np.concatenate([self._attend(text) for text in np.split(np.stack(parts), ends, axis=1)])
        states = states + self._linear(f"{name}.attention.output.dense", attended)
        states = self._norm(f"{name}.attention.output", states)
        inner = self._linear(f"{name}.intermediate.dense", states)
        inner = 0.5 * inner * (1 + np.tanh(0.79788456 * inner * (1 + 0.044715 * inner * inner)))  # GELU
        return self._norm(f"{name}.output", states + self._linear(f"{name}.output.dense", inner))

    def _attend(self, parts: Floats) -> Floats:
        length = parts.shape[1]
        query, key, value = parts.reshape(3, length, self._config["num_attention_heads"], -1).swapaxes(1, 2)
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended: Floats = scores / scores.sum(axis=-1, keepdims=True) @ value
        return attended.swapaxes(0, 1).reshape(length, -1)

    def _linear(self, name: str, states: Floats) -> Floats:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, states: Floats) -> Floats:
        centred = states - states.mean(axis=-1, keepdims=True)
        scaled: Floats = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
