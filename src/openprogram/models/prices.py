"""What a reply costs: as reported, at the user's price, or by the list in `genai-prices`. Nothing is fetched."""

import functools
import re
import threading
from dataclasses import dataclass

from openprogram.models.base import Bill
from openprogram.models.endpoints import Endpoint

_SELLERS = {"bedrock": "aws"}  # where the list's name is not our prefix
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Tokens:
    """One reply's counts. `input` includes what was read from, or written to, the provider's cache.

    `charged` is in US dollars, where the service reports it.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    charged: float | None = None


def bill(endpoint: Endpoint, tokens: Tokens) -> Bill:
    return Bill(tokens.input, tokens.output, cost(endpoint, tokens))


def cost(endpoint: Endpoint, tokens: Tokens) -> float | None:
    """US dollars, or None when the price is unknown."""
    if tokens.charged is not None:
        return tokens.charged
    if price := endpoint.price:
        fresh = max(0, tokens.input - tokens.cache_read)
        return (fresh * price.input + tokens.cache_read * price.cached_input + tokens.output * price.output) / 1e6
    if endpoint.family == "ollama":
        return 0.0
    with _LOCK:
        seller = _seller(_SELLERS.get(endpoint.family, endpoint.family), endpoint.model, endpoint.url)
        return _price(seller, endpoint.model, tokens) if seller else None


@functools.cache
def _seller(family: str, model: str, url: str) -> str | None:
    """Whose prices apply. An address that the list does not know is taken for a proxy of the family's maker."""
    from genai_prices.data_snapshot import get_snapshot

    seller = next((known.id for known in get_snapshot().providers if re.match(known.api_pattern, url)), family)
    try:
        # Some models are listed with no price for tokens, which would come out as zero.
        return seller if _price(seller, model, Tokens(1000, 1000)) else None
    except LookupError:
        return None


def _price(seller: str, model: str, tokens: Tokens) -> float:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    return float(calc_price(usage, model, provider_id=seller).total_price)
