"""A scripted stand-in for the embedded model."""

from openprogram.core.protocol import ModelInfo, Reply
from openprogram.host.runs.in_process import script
from openprogram.testing import ScriptedModel


class Small(ScriptedModel):
    """`rate(prompt, choices)` may give a reply's probabilities, and `alike(text, other)` plays the embedding model.

    A scripted reply may end with its probability, as in "SELECT 1 @0.3". `requests` leaves out those for similarity.
    In a `with` block, it plays every model of the runs that this process starts.
    """

    info = ModelInfo("small", 16384, embedded=True)
    rate = alike = None

    def __init__(self, replies=(), rate=None, alike=None):
        super().__init__(replies)
        self.rate, self.alike = rate, alike

    def __enter__(self):
        self._token = script.set((self, None))
        return self

    def __exit__(self, *exception):
        script.reset(self._token)

    def complete(self, request, control):
        prompt = request.messages[-1].text
        if request.similarity:
            return Reply(
                "none", probabilities=self.alike and {other: self.alike(prompt, other) for other in request.choices}
            )
        if self.rate and request.choices:
            self.requests.append(request)
            chances = self.rate(prompt, request.choices)
            return Reply(max(chances, key=chances.get), probabilities=chances)
        reply = super().complete(request, control)
        text, has_chance, chance = reply.text.partition(" @")
        return Reply(text, probabilities={text: float(chance)}) if has_chance and chance[:2] == "0." else reply
