"""The likelihood of each of a few possible replies, from as few steps of the model as will tell them apart."""

from collections.abc import Callable, Mapping

Tokens = tuple[int, ...]

_WORTH_A_STEP = 0.04


def weigh(spellings: Mapping[Tokens, str], step: Callable[[Tokens, set[int]], dict[int, float]]) -> dict[str, float]:
    """Each choice's probability. No spelling may be the start of another.

    `step(start, tokens)` gives the probabilities of `tokens` after `start`, which sum to one. A start that is too
    unlikely to matter is not followed: its choices share it evenly.
    """
    weights = dict.fromkeys(spellings.values(), 0.0)
    starts: list[tuple[Tokens, float]] = [((), 1.0)]
    while starts:
        start, mass = starts.pop()
        below = {tokens: choice for tokens, choice in spellings.items() if tokens[: len(start)] == start}
        left = set(below.values())
        if len(left) == 1 or mass < _WORTH_A_STEP:
            for choice in left:
                weights[choice] += mass / len(left)
            continue
        following = {tokens[len(start)] for tokens in below}
        shares = step(start, following) if len(following) > 1 else dict.fromkeys(following, 1.0)
        starts += [((*start, token), mass * share) for token, share in shares.items()]
    return weights
