"""`[models.NAME]` in `config.toml`, and what a model's name stands for."""

import json
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from openprogram.core.model import SETTINGS, Model
from openprogram.core.settings import home, read_config, reject_unknown
from openprogram.errors import Refused

_PRICES = ("input_price", "output_price", "cached_input_price")
_KEYS = ["model", *SETTINGS, "base_url", "key_env", "context_tokens", *_PRICES]


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cached_input: float


@dataclass(frozen=True)
class ModelEntry:
    """A provider's model with its settings. The other fields can come only from `config.toml`."""

    model: Model
    base_url: str = ""
    key_env: str = ""
    context_tokens: int | None = None
    price: Price | None = None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def variant(self) -> str:
        """All that changes the replies besides the name, as text for a record's key. Empty if nothing does."""
        parts = {key: value for key, value in self.model.settings.items() if key != "fallback"}
        if self.base_url:
            parts["base_url"] = re.sub(r"(?<=//)[^/]*@", "", self.base_url)  # a new password gives the same replies
        return json.dumps(parts) if parts else ""


def configured() -> dict[str, ModelEntry]:
    """The user's `[models.NAME]` tables, by name."""
    tables = read_config().get("models", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise Refused(f"models in {home() / 'config.toml'} must hold one table for each model, as [models.NAME]")
    entries = {}
    for name, table in tables.items():
        try:
            entries[name] = _entry(name, table)
        except Refused as error:
            raise Refused(f"[models.{name}] in {home() / 'config.toml'}: {error}") from None
    return entries


def resolve(name: str, entries: dict[str, ModelEntry] | None = None) -> ModelEntry:
    """What a name or a `Model` stands for. A `Model`'s own settings override those of its table."""
    model = Model(name)
    if entries is None:
        entries = configured()
    entry = entries.get(model.name)
    if entry is None:
        return ModelEntry(model)
    return replace(entry, model=Model(entry.model, **model.settings))


def with_fallbacks(name: str, entries: dict[str, ModelEntry]) -> list[ModelEntry]:
    """The model, and then each fallback in turn. Two tables may name each other."""
    chain = [resolve(name, entries)]
    while fallback := chain[-1].model.fallback:
        entry = resolve(fallback, entries)
        if entry in chain:
            break
        chain.append(entry)
    return chain


def _entry(name: str, table: dict[str, Any]) -> ModelEntry:
    reject_unknown(table, _KEYS)
    model = Model(table.get("model", name), **{key: table[key] for key in SETTINGS if key in table})
    if ":" not in model.name and model.name != "local":
        raise Refused('it needs a model with its provider, such as model = "openai:NAME"')
    base_url = table.get("base_url", "")
    key_env = table.get("key_env", "")
    context_tokens = table.get("context_tokens")
    # Neither value is repeated in a message: it may be a key that was pasted in the wrong place.
    if not isinstance(base_url, str):
        raise Refused("base_url must be an address that begins with http:// or https://")
    if not isinstance(key_env, str) or not re.fullmatch(r"([A-Za-z_]\w*)?", key_env, re.ASCII):
        raise Refused("key_env must be the name of an environment variable, not the key itself")
    if context_tokens is not None and (type(context_tokens) is not int or context_tokens < 1000):
        raise Refused(f"context_tokens must be a whole number of at least 1000, not {context_tokens!r}")
    if model.name.partition(":")[0] == "local" and (base_url or key_env):
        raise Refused("the embedded model has no base_url or key_env. For a server, use openai:NAME")
    return ModelEntry(model, base_url.strip().rstrip("/"), key_env, context_tokens, _price(table))


def _price(table: dict[str, Any]) -> Price | None:
    given = {key: table[key] for key in _PRICES if key in table}
    if not given:
        return None
    for key, value in given.items():
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise Refused(f"{key} must be a number of US dollars for a million tokens, not {value!r}")
    if "input_price" not in given or "output_price" not in given:
        raise Refused("a price needs both input_price and output_price")
    return Price(given["input_price"], given["output_price"], given.get("cached_input_price", given["input_price"]))
