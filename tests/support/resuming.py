"""Attempts of one run in this process, on a model that numbers its answers."""

import contextlib

from openprogram import Runtime
from openprogram.errors import Stop
from openprogram.testing import ScriptedModel


class Resumable:
    """`run(body)` makes an attempt and returns what `body` does. `run.prompts` are the live requests so far."""

    def __init__(self, **options):
        self.model = ScriptedModel(lambda prompt: f"{prompt} {self.prompts.count(prompt)}")
        self.options = options

    @property
    def prompts(self):
        return self.model.prompts

    def __call__(self, body, **options):
        with Runtime(model=self.model, run_id="run", **{**self.options, **options}) as self.last:
            return body()

    def cut_short(self, body, **options):
        with contextlib.suppress(Stop):
            self(body, **options)
        assert self.last.status != "completed"
