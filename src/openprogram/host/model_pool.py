"""The providers of one run."""

import threading

from openprogram.core.protocol import Role
from openprogram.core.settings import Settings
from openprogram.errors import ModelError, Refused
from openprogram.models import Provider, open_provider


class ModelPool:
    """With a `stand_in`, that one provider answers for every model."""

    def __init__(self, settings: Settings, stand_in: Provider | None = None) -> None:
        self._settings = settings
        self._stand_in = stand_in
        self._named = settings.named_models
        self._providers: dict[str | None, Provider] = {}
        self._checked: set[int] = set()
        self._lock = threading.RLock()

    def get(self, model: str | None, role: Role) -> Provider:
        if self._stand_in:
            return self._stand_in
        settings = self._settings
        roles = {
            "judge": settings.judge_model,
            "second_judge": settings.second_judge,
            "planner": settings.planner_model,
        }
        name = model or roles.get(role) or settings.model
        if name and name not in self._named:  # workflow code may neither name a file nor consent to a download
            if name.startswith("local:"):
                raise ModelError(f"{name} can only be chosen in the run's settings, as with --model")
            name = None if name == "local" else name
        with self._lock:
            if name not in self._providers:
                self._providers[name] = open_provider(name)
            return self._providers[name]

    def check(self, provider: Provider) -> None:
        """Raise Refused if the provider cannot be used in this run."""
        with self._lock:
            if id(provider) in self._checked:
                return
            provider.check()
            if self._settings.max_cost is not None and not provider.is_priced():
                raise Refused(f"The price of {provider.info.name} is unknown, so --max-cost cannot be kept")
            self._checked.add(id(provider))

    def check_named(self) -> None:
        for name in self._named:
            self.check(self.get(name, "work"))

    def close(self) -> None:
        for provider in self._providers.values():
            provider.close()
