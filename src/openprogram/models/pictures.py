"""Fitting a request's pictures to a service. Only what is sent changes: a record's key holds the originals."""

import base64
import hashlib
import re
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace

from openprogram.core.protocol import Image, ModelRequest
from openprogram.errors import ModelError, ToolError
from openprogram.models.endpoints import Endpoint
from openprogram.models.faults import Fault
from openprogram.models.loop import in_thread

_MB = 10**6
_ANY_SIDE = 65_500  # the most that a JPEG can have
_MANY = 20
_SIDE_AMONG_MANY = 2000  # Claude's limit once a request has more than `_MANY`
_MOST_KEPT = 64
_PICTURE = re.compile(r"image|picture|图片|图像", re.IGNORECASE)
_TOO_LARGE = re.compile(r"large|big|size|dimension|pixel|resolution|width|height|bytes|\d ?[mk]i?b\b|大", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """Bytes of base64 for `each` picture and `in_all`, pixels on a `side`, and the `number` in one request."""

    each: int
    in_all: int
    side: int | None = None
    number: int | None = None


_USUAL = Limits(each=20 * _MB, in_all=48 * _MB)
_BY_FAMILY = {
    "anthropic": Limits(each=10 * _MB, in_all=30 * _MB, side=8000),
    "bedrock": Limits(each=5 * _MB, in_all=18 * _MB, side=8000),
    "openrouter": Limits(each=5 * _MB, in_all=18 * _MB, side=8000),  # it may pass a request on to any of the others
    "google": Limits(each=18 * _MB, in_all=18 * _MB),
    "mistral": Limits(each=10 * _MB, in_all=48 * _MB, number=8),
    "groq": Limits(each=3_800_000, in_all=3_800_000, side=5700, number=5),
}
_SMALLER = (
    Limits(each=4 * _MB, in_all=16 * _MB, side=2000),
    Limits(each=1 * _MB, in_all=3_500_000, side=1500),
    Limits(each=250_000, in_all=900_000, side=1000),
)
"""For a server that still finds them too large."""

_scaled: OrderedDict[tuple[bytes, int, int], Image | None] = OrderedDict()  # an agent sends them again each turn
_lock = threading.Lock()


class Pictures:
    """Those of one request. `request` has them as they are to be sent."""

    def __init__(self, request: ModelRequest, endpoint: Endpoint) -> None:
        self.request = request
        self.count = sum(len(message.images) for message in request.messages)
        self._original = request
        self._endpoint = endpoint
        self._smaller = iter(_SMALLER)

    async def fit(self) -> None:
        """To the limits that the service is known to have."""
        limits = _BY_FAMILY.get(self._endpoint.family, _USUAL)
        if limits.number and self.count > limits.number:
            raise ModelError(
                f"{self._endpoint.name} takes at most {limits.number} pictures in a request, and this one has "
                f"{self.count}. Send fewer at a time. Each page of a PDF is a picture"
            )
        if limits.side and self.count > _MANY:
            limits = replace(limits, side=_SIDE_AMONG_MANY)
        if self.count:
            self.request = await in_thread(lambda: _fitted(self._original, limits))

    def are_blamed(self, fault: Fault) -> bool:
        return bool(self.count and fault.cause == "request" and _PICTURE.search(fault.said))

    async def shrink(self, fault: Fault) -> bool:
        """Make them smaller if the server says that they are too large. False if that changes nothing."""
        is_too_large = fault.status == 413 or (self.are_blamed(fault) and _TOO_LARGE.search(fault.said))
        return bool(self.count and is_too_large) and await in_thread(self._take_next_size)

    def _take_next_size(self) -> bool:
        for limits in self._smaller:
            smaller = _fitted(self._original, limits)
            if smaller not in (self.request, self._original):
                self.request = smaller
                return True
        return False


def _fitted(request: ModelRequest, limits: Limits) -> ModelRequest:
    sizes = [len(image.data) for message in request.messages for image in message.images]
    each = min(limits.each, _share(sizes, limits.in_all))
    messages = [
        replace(message, images=tuple(_within(image, each, limits.side) for image in message.images))
        for message in request.messages
    ]
    return replace(request, messages=tuple(messages))


def _share(sizes: list[int], room: int) -> int:
    """The most that one picture may take. A small one leaves the rest of its share to the others."""
    left = room
    for done, size in enumerate(sorted(sizes)):
        share = left // (len(sizes) - done)
        if size > share:
            return share
        left -= size
    return room


def _within(image: Image, size: int, side: int | None) -> Image:
    if len(image.data) <= size and side is None:
        return image
    side = side or _ANY_SIDE
    key = (hashlib.sha256(image.data.encode()).digest(), size, side)
    with _lock:
        if key in _scaled:
            _scaled.move_to_end(key)
            return _scaled[key] or image
    smaller = _scale(image, size, side)
    with _lock:
        _scaled[key] = smaller
        if len(_scaled) > _MOST_KEPT:
            _scaled.popitem(last=False)
    return smaller or image


def _scale(image: Image, size: int, side: int) -> Image | None:
    from openprogram.formats.process import run_parser

    data = base64.b64decode(image.data)
    try:
        found = run_parser("openprogram.formats.scaling:scaled", "it", data, size // 4 * 3, side)
    except ToolError as error:
        if len(image.data) <= size:  # the service may read what we cannot
            return None
        raise ModelError(f"A picture of {len(data):,} bytes is too large for the model, and {error}") from None
    return Image(*found) if found else None
