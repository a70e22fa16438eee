"""A model with its settings applied, and its fallbacks behind it."""

import threading
import time
from dataclasses import dataclass, replace

from openprogram.core.model_config import ModelEntry
from openprogram.core.protocol import ModelInfo, ModelRequest, Reply
from openprogram.errors import ProviderUnavailable, Refused
from openprogram.models.base import Control, Provider, cost_of, load_early
from openprogram.models.loop import AsyncProvider, in_thread

SKIP_SECONDS = 300
"""How long an unavailable model is passed over, so that each request does not sit through its retries."""


@dataclass
class _Candidate:
    entry: ModelEntry
    provider: Provider
    outage: str = ""
    skipped_until: float = 0.0

    async def answer(self, request: ModelRequest, control: Control) -> Reply:
        model = self.entry.model
        request = replace(
            request,
            temperature=request.temperature if model.temperature is None else model.temperature,
            effort=model.effort,
            max_tokens=min(filter(None, (request.max_tokens, model.max_output)), default=None),
        )
        if isinstance(self.provider, AsyncProvider):
            return await self.provider.answer(request, control)
        control = replace(control, aborted=threading.Event())
        try:
            return await in_thread(lambda: self.provider.complete(request, control))
        except BaseException:
            control.aborted.set()
            raise


class ConfiguredModel(AsyncProvider):
    """The first model that is available answers. Replies are on record under the first, whichever gave them."""

    def __init__(self, chain: list[tuple[ModelEntry, Provider]]) -> None:
        self._candidates = [_Candidate(entry, provider) for entry, provider in chain]

    @property
    def info(self) -> ModelInfo:
        first = self._candidates[0]
        info = first.provider.info
        return replace(info, variant=first.entry.variant, embedded=info.embedded and not first.entry.model.general)

    def check(self) -> None:
        """One usable model is enough."""
        refusals = []
        for candidate in self._candidates:
            try:
                return candidate.provider.check()
            except Refused as refusal:
                refusals.append(str(refusal))
        raise Refused(" Its fallback cannot be used either: ".join(refusals))

    def load_early(self, control: Control) -> None:
        load_early(self._candidates[0].provider, control)

    def is_priced(self) -> bool:
        return all(candidate.provider.is_priced() for candidate in self._candidates)

    def cost_of(self, input_tokens: int, output_tokens: int) -> float:
        return max(cost_of(candidate.provider, input_tokens, output_tokens) for candidate in self._candidates)

    async def answer(self, request: ModelRequest, control: Control) -> Reply:
        outages: list[str] = []
        for candidate in self._candidates:
            if candidate is self._candidates[-1] or time.monotonic() >= candidate.skipped_until:
                try:
                    reply = await candidate.answer(request, control)
                except ProviderUnavailable as outage:
                    control.on_reset()
                    if time.monotonic() >= candidate.skipped_until:  # one wording, so that the run warns once
                        candidate.outage = str(outage)
                        candidate.skipped_until = time.monotonic() + SKIP_SECONDS
                else:
                    return self._with_warning(reply, candidate, outages) if outages else reply
            outages.append(candidate.outage)
        raise ProviderUnavailable(" Its fallback is unavailable too: ".join(outages))

    def _with_warning(self, reply: Reply, used: _Candidate, outages: list[str]) -> Reply:
        first = self._candidates[0].entry.name
        warning = f"The fallback {used.entry.name} answered in place of {first}, which was unavailable: {outages[0]}"
        return replace(reply, warnings=(*reply.warnings, warning))

    def close(self) -> None:
        for candidate in self._candidates:
            candidate.provider.close()
