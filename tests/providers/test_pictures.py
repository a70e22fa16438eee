"""Pictures are scaled to what a service takes."""

import base64
import io
import json
import random
import re

import pytest
from PIL import Image as Pillow
from support.makers import Said
from support.provider import Error

from openprogram.core.protocol import Image, Message
from openprogram.errors import ModelError

pytestmark = pytest.mark.xdist_group("makers")


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return Image(f"image/{kind.lower()}", base64.b64encode(file.getvalue()).decode())


def noise(width, height):
    picture = Pillow.frombytes("RGB", (width, height), random.Random(0).randbytes(3 * width * height))
    return encoded(picture, compress_level=0)


def showing(*images):
    return [Message("user", "What is it?", images=images)]


def sent(request):
    return re.findall(r"(?:iVBORw0|[/_]9j[/_])[\w+/=-]+", json.dumps(request))


def opened(data):
    return Pillow.open(io.BytesIO(base64.urlsafe_b64decode(data)))


@pytest.mark.parametrize(
    ("family", "number", "each", "in_all"),
    [("anthropic", 1, 10e6, 32e6), ("bedrock", 1, 5e6, 20e6), ("google", 2, 20e6, 20e6), ("groq", 3, 4e6, 4e6)],
)
def test_large_pictures_are_scaled_to_fit(makers, complete, family, number, each, in_all):
    server, model = makers(family, [Said("a cat")])
    assert complete(model, showing(*[noise(2000, 1500)] * number)).text == "a cat"
    pictures = sent(server.requests[0])
    assert len(pictures) == number
    assert max(map(len, pictures)) <= each and len(json.dumps(server.requests[0])) <= in_all
    width, height = opened(pictures[0]).size
    assert width > 1000 and width / height == pytest.approx(4 / 3, rel=0.01)


@pytest.mark.parametrize("image", [noise(30, 20), Image("image/png", "iVBORw0KAAAA")], ids=["whole", "unreadable"])
def test_a_picture_that_fits_is_sent_as_it_is(serve, complete, model, image):
    mock = serve(["ok"])
    complete(model, showing(image))
    assert sent(mock.requests[0]) == [image.data]


@pytest.mark.parametrize(
    ("mode", "colour", "grey"),
    [("RGBA", (0, 0, 0, 0), 255), ("I;16", 128 * 256, 128), ("P", (90, 90, 90), 90), ("1", 1, 255)],
)
def test_a_long_picture_is_narrowed_and_keeps_its_looks(serve, complete, mode, colour, grey):
    mock = serve(["ok"])
    complete("anthropic:mock", showing(encoded(Pillow.new(mode, (16_000, 20), colour))))
    picture = opened(*sent(mock.requests[0]))
    assert (picture.format, picture.size, picture.convert("L").getpixel((5, 5))) == ("PNG", (8000, 10), grey)


def test_a_photo_stays_the_right_way_up(serve, complete):
    mock = serve(["ok"])
    exif = Pillow.Exif()
    exif[0x0112] = 6  # taken on its side
    complete("anthropic:mock", showing(encoded(Pillow.new("RGB", (16_000, 20)), "JPEG", exif=exif)))
    assert opened(*sent(mock.requests[0])).size == (10, 8000)


def test_claude_gets_many_pictures_smaller(serve, complete):
    mock = serve(["ok"])
    complete("anthropic:mock", showing(*[encoded(Pillow.new("L", (4000, 20)))] * 21))
    assert [opened(data).size for data in sent(mock.requests[0])] == [(2000, 10)] * 21


@pytest.mark.parametrize("refusal", [Error(413), Error(400, "The image is too large")])
def test_a_server_with_a_lower_limit_gets_them_smaller(serve, complete, refusal):
    mock = serve(lambda request: refusal if len(json.dumps(request)) > 2**20 else "ok")
    assert complete("openai:mock", showing(noise(1000, 1000))).text == "ok"
    assert len(mock.requests) == 2


@pytest.mark.parametrize(("family", "most"), [("groq", 5), ("mistral", 8)])
def test_the_limit_on_their_number_is_named(makers, complete, family, most):
    server, model = makers(family, [Said("ok")])
    with pytest.raises(ModelError, match=f"at most {most} pictures in a request, and this one has {most + 1}"):
        complete(model, showing(*[noise(8, 8)] * (most + 1)))
    assert complete(model, showing(*[noise(8, 8)] * most)).text == "ok"
    assert len(server.requests) == 1


def test_a_server_s_own_limit_on_their_number_is_passed_on(serve, complete):
    serve([Error(400, "At most 1 image(s) may be provided in one request.")])
    with pytest.raises(ModelError, match=r"At most 1 image.*Pictures in the request: 2"):
        complete("openai:mock", showing(noise(8, 8), noise(8, 8)))


def test_a_large_picture_that_cannot_be_read_fails_its_request(serve, complete):
    mock = serve([])
    with pytest.raises(ModelError, match="too large for the model, and it cannot be read"):
        complete("anthropic:mock", showing(Image("image/png", "iVBORw0K" + "A" * 12_000_000)))
    assert mock.requests == []
