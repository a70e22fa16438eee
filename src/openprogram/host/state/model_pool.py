"""The providers of one run."""

import threading
from functools import cached_property

from openprogram.core.model import Model
from openprogram.core.model_config import ModelEntry, configured, with_fallbacks
from openprogram.core.protocol import Role
from openprogram.core.settings import Settings
from openprogram.errors import ModelError, Refused
from openprogram.models import Provider, open_provider


class ModelPool:
    """With a `stand_in`, that one provider answers for every model."""

    def __init__(self, settings: Settings, stand_in: Provider | None = None) -> None:
        self._settings = settings
        self._stand_in = stand_in
        self._providers: dict[str | None, Provider] = {}
        self._checked: set[int] = set()
        self._lock = threading.RLock()

    def get(self, model: str | None, role: Role) -> Provider:
        name = model or self._name_for(role)
        with self._lock:
            if name not in self._providers:
                if name:
                    self._providers[name] = self._open(name)
                else:
                    self._providers[name] = self._stand_in or open_provider(None)
            return self._providers[name]

    def on_this_machine(self, role: Role) -> list[bool]:
        """For the role's model and then each fallback, whether it is embedded or served on loopback."""
        from openprogram.models.endpoints import endpoint_of

        name = self._name_for(role)
        if not name or self._stand_in:
            return [True]
        chain = with_fallbacks(name, self._entries)
        return [entry.name.partition(":")[0] == "local" or endpoint_of(entry).is_on_this_machine for entry in chain]

    def _name_for(self, role: Role) -> str | None:
        settings = self._settings
        roles = {
            "judge": settings.judge_model,
            "second_judge": settings.second_judge,
            "planner": settings.planner_model,
        }
        return roles.get(role) or settings.model

    def check(self, provider: Provider) -> None:
        """Raise Refused if the provider cannot be used in this run."""
        with self._lock:
            if id(provider) in self._checked:
                return
            try:
                provider.check()
            except Refused as refusal:
                from openprogram.models.endpoints import key_offer

                offer = key_offer() if provider is self._providers.get(None) else ""
                if offer:
                    raise Refused(f"{refusal}. {offer}") from None
                raise refusal from None
            if self._settings.max_cost is not None and not provider.is_priced():
                raise Refused(
                    f"The price of {provider.info.name} or of a fallback is unknown, so --max-cost cannot be kept. "
                    "Set input_price and output_price under [models.NAME] in config.toml"
                )
            self._checked.add(id(provider))

    def check_named(self) -> None:
        for name in self._settings.named_models:
            self.check(self.get(name, "work"))

    def close(self) -> None:
        if not self._stand_in:  # that one is its owner's to close
            for provider in self._providers.values():
                provider.close()

    @cached_property
    def _entries(self) -> dict[str, ModelEntry]:
        return configured()

    def _open(self, name: str) -> Provider:
        if self._stand_in:
            chain = [(ModelEntry(Model(name)), self._stand_in)]
        else:
            chain = [(entry, self._open_one(entry)) for entry in with_fallbacks(name, self._entries)]
        entry, provider = chain[0]
        if len(chain) == 1 and not entry.variant:
            return provider
        from openprogram.models.configured import ConfiguredModel

        return ConfiguredModel(chain)

    def _open_one(self, entry: ModelEntry) -> Provider:
        """Workflow code may neither name a model's file nor consent to a download."""
        if entry.name.partition(":")[0] == "local" and not self._was_named(entry.name):
            if entry.name != "local":
                raise ModelError(f"{entry.name} can only be chosen in the run's settings, as with --model")
            return open_provider(None)
        return open_provider(entry)

    def _was_named(self, name: str) -> bool:
        chosen = (*self._settings.named_models, *self._entries)
        return any(entry.name == name for model in chosen for entry in with_fallbacks(model, self._entries))
