"""Scans and photos, through the recorded tools."""

import io
import zipfile
from email.message import EmailMessage
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont
from support.documents import SCAN, archive, at, drawn_pdf, pdf, pptx, stream, word_file

from openprogram import scripted
from openprogram.errors import ToolError
from openprogram.formats import ocr, scans
from openprogram.formats.documents import pages_of
from openprogram.tools import find_passages, read_file, read_pages, search_files, write_file
from openprogram.tools.places import locate

pytestmark = pytest.mark.usefixtures("workspace")

ROWS = [("Corner Cafe", ""), ("Green tea", "3.20"), ("Apple cake", "38.00"), ("Total", "41.20")]


def receipt(rows=ROWS):
    picture = Image.new("RGB", (700, 420), "white")
    draw = ImageDraw.Draw(picture)
    for number, row in enumerate(rows):
        for x, text in zip((50, 540), row, strict=True):
            draw.text((x, 70 + 60 * number), text, "black", ImageFont.load_default(36))
    return picture


def rows_of(text):
    return [line.replace("|", " ").split() for line in text.splitlines() if line.strip()]


def missing(model):
    return [entry["message"] for entry in model.run.missing]


def on_its_side(name):
    orientation = Image.Exif()
    orientation[0x0112] = 6
    receipt().rotate(90, expand=True).save(name, exif=orientation)


def see_through(name):
    picture = Image.new("RGBA", receipt().size)
    picture.putalpha(receipt().convert("L").point(lambda level: 255 - level))
    picture.save(name)


SAVERS = {
    "camera.jpg": on_its_side,
    "clear.png": see_through,
    "skewed.webp": lambda name: receipt().rotate(6, Image.BICUBIC, fillcolor="white").save(name),
    "deep.tif": lambda name: receipt().convert("I").point(lambda level: level * 200 + 9000).convert("I;16").save(name),
    "scan.pdf": lambda name: receipt().save(name),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_picture_as_people_save_it_gives_its_rows(name):
    SAVERS[name](name)
    with scripted([]) as model:
        assert rows_of(read_file(name)) == [" ".join(row).split() for row in ROWS]
    assert missing(model) == []


@pytest.mark.parametrize("turns", range(4))
def test_a_turned_picture_is_read_and_a_value_is_placed_on_it_as_shown(turns):
    receipt().rotate(90 * turns, expand=True).save("a.png")
    with scripted([]):
        text = read_file("a.png")
        [((left, top, right, bottom), is_ocr)] = locate("a.png", [(1, text.index("41.20"), "41.20")])
    x, y = 585 / 700, 272 / 420
    for _ in range(turns):
        x, y = y, 1 - x
    assert rows_of(text)[-1] == ["Total", "41.20"]
    assert is_ocr and left < x < right and top < y < bottom
    assert (right - left) * (bottom - top) < 0.03


def test_each_page_of_a_tiff_is_read_with_progress_and_an_empty_one_is_missing():
    receipt().save("a.tiff", save_all=True, append_images=[receipt([]), receipt([("Last page", "")])])
    events = []
    with scripted([], on_event=events.append) as model:
        first, second, third = read_pages("a.tiff")
    assert "41.20" in first and "missing" in second and third.strip() == "Last page"
    assert [text[:61] for text in missing(model)] == ["a.tiff has no text layer on page 2. OCR finds no text on it. "]
    assert "Reading page 3 of 3 of a.tiff with OCR" in [event.text for event in events if event.type == "notice"]


def test_without_the_extra_a_scan_is_missing_with_the_command(monkeypatch):
    monkeypatch.setattr(ocr, "find_spec", lambda _: None)

    def parse(parser, name, data, *arguments, progress=""):
        return ocr.page(data, *arguments) if parser == "ocr:page" else 2

    file = io.BytesIO()
    receipt().save(file, "PNG")
    notices = []
    pages_of("a.png", file.getvalue(), notices.append, parse=parse)
    assert [(each.missing, "pip install '.[ocr]'" in each.text) for each in notices] == [("page", True)] * 2


def test_a_search_reads_pictures_only_when_its_pattern_asks():
    receipt().save("a.png")
    Path("b.txt").write_text("Total 7")
    with scripted([]) as model:
        assert search_files("Total") == ["b.txt:1: Total 7"]
        assert [each.path for each in find_passages("total", "*")] == ["b.txt"]
        assert [line[:5] for line in search_files("Total", "*.{png,txt}")] == ["a.png", "b.txt"]
        assert find_passages("cake", "**/*.png")[0].path == "a.png"
        assert not model.run.warnings
        assert search_files("Total", "a*") == []
    assert "left out the pictures" in model.run.warnings[0]


def test_bad_pictures_are_refused_with_the_cause():
    receipt().save("whole.jpg")
    Path("cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:3000])
    Path("empty.png").write_bytes(b"")
    Image.new("1", (20_000, 20_000)).save("huge.png")
    Path("long.pdf").write_bytes(pdf(*[SCAN] * 500))
    causes = {"cut.jpg": "truncated", "empty.png": "is empty", "huge.png": "120 million pixels", "long.pdf": "most 200"}
    with scripted([], allow=["write"]):
        for name, cause in causes.items():
            with pytest.raises(ToolError, match=f"{name}.*{cause}"):
                read_file(name)
        with pytest.raises(ToolError, match="text would destroy"):
            write_file("whole.jpg", read_file("whole.jpg"))


def test_past_the_limit_the_pages_with_text_are_still_read(monkeypatch):
    monkeypatch.setattr(scans, "MAX_PAGES", 1)
    Path("a.pdf").write_bytes(pdf("Cover", SCAN, SCAN))
    with scripted([]) as model:
        assert "Cover" in read_file("a.pdf")
    assert len(missing(model)) == 2


def test_a_mails_pictures_are_read_and_a_photo_without_text_is_not_missing():
    mail = EmailMessage()
    mail.set_content("See these")
    for name, picture in {"receipt.png": receipt(), "lamp.png": receipt([])}.items():
        picture.save(name)
        mail.add_attachment(Path(name).read_bytes(), "image", "png", filename=name)
    Path("a.eml").write_bytes(bytes(mail))
    with scripted([]) as model:
        _, text, photo = read_pages("a.eml")
        [(box, is_ocr)] = locate("a.eml", [(2, text.index("41.20"), "41.20")])
    assert (is_ocr, box[0] < 585 / 700 < box[2], "no text" in photo, missing(model)) == (True, True, True, [])


def pdf_with(picture, content, form=""):
    """/I draws the picture, and /X draws `form`."""
    keys = f"/Subtype/Image/Width {picture.width}/Height {picture.height}/BitsPerComponent 8/ColorSpace/DeviceGray"
    image = stream(picture.convert("L").tobytes().hex() + ">", f"{keys}/Filter/ASCIIHexDecode")
    inner = stream(form, "/Subtype/Form/BBox[0 0 10 10]/Resources<</XObject<</I 6 0 R>>>>")
    resources = "/Resources<</Font<</F 5 0 R>>/XObject<</I 6 0 R/X 7 0 R>>>>"
    return drawn_pdf(content, page=resources, more=[image, inner])


SIGNED = "Signed and filed with the clerk of the court, as a true copy of the original"
PLACED = {
    "stamped": "q 600 0 0 500 0 200 cm /I Do Q " + "".join(at(20, 5 + 9 * n, SIGNED, 8) for n in range(8)),
    "small": "q 280 0 0 168 50 500 cm /I Do Q " + at(50, 700, "Expense claim"),
    "in a form": "q 60 0 0 50 0 200 cm /X Do Q " + at(50, 720, "Page 1"),
}


@pytest.mark.parametrize("how", PLACED)
def test_a_scan_is_read_however_it_was_put_on_its_page(how):
    Path("a.pdf").write_bytes(pdf_with(receipt(), PLACED[how], "10 0 0 10 0 0 cm /I Do"))
    with scripted([]) as model:
        assert ["Total", "41.20"] in rows_of(read_file("a.pdf"))
    assert missing(model) == []


@pytest.mark.parametrize("picture", [receipt([("Corner Cafe Company", "")]), Image.effect_noise((700, 420), 80)])
def test_a_logo_or_a_photo_is_no_scan(picture):
    Path("a.pdf").write_bytes(pdf_with(picture, PLACED["small"]))
    with scripted([]) as model:
        assert read_file("a.pdf") == "Expense claim"
    assert missing(model) == []


def test_a_short_scan_with_the_scanners_own_text_layer_is_not_missing():
    layer = "".join(at(50, 600 - 40 * n, " ".join(row)) for n, row in enumerate(ROWS))
    Path("a.pdf").write_bytes(pdf_with(receipt(), f"q 600 0 0 800 0 0 cm /I Do Q 3 Tr {layer}"))
    with scripted([]) as model:
        assert "Total 41.20" in read_file("a.pdf")
    assert missing(model) == []


def with_picture(document, part, placed):
    """`placed` is the text in that part before which the picture goes, and the XML that shows it."""
    file = io.BytesIO()
    receipt().save(file, "PNG")
    with zipfile.ZipFile(io.BytesIO(document)) as zipped:
        parts = {name: zipped.read(name) for name in zipped.namelist()}
    folder, _, name = part.rpartition("/")
    site = "http://schemas.openxmlformats.org"
    link = f'<Relationship Id="p" Type="{site}/officeDocument/2006/relationships/image" Target="a.png"/>'
    parts[f"{folder}/_rels/{name}.rels"] = (
        f'<Relationships xmlns="{site}/package/2006/relationships">{link}</Relationships>'
    )
    parts[part] = parts[part].decode().replace(placed[0], placed[1] + placed[0])
    return archive({**parts, f"{folder}/a.png": file.getvalue()})


def test_a_scan_that_is_pasted_into_word_or_a_slide_is_read():
    blip = '<a:blip xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" r:embed="p"/>'
    word = word_file("<w:p><w:r><w:t>Receipt:</w:t></w:r></w:p>")
    drawing = f"<w:p><w:r><w:drawing>{blip}</w:drawing></w:r></w:p>"
    Path("a.docx").write_bytes(with_picture(word, "word/document.xml", ("</w:body>", drawing)))
    shown = ("</p:spTree>", f"<p:pic><p:blipFill>{blip}</p:blipFill></p:pic>")
    Path("a.pptx").write_bytes(with_picture(pptx("Costs", "", ""), "ppt/slides/1.xml", shown))
    with scripted([]) as model:
        assert rows_of(read_file("a.docx")) == [["Receipt:"], *(" ".join(row).split() for row in ROWS)]
        assert ["41.20" in page for page in read_pages("a.pptx")] == [False, True, False]
    assert missing(model) == []


def test_a_receipt_in_a_mails_body_is_read_and_a_logo_is_not():
    mail = EmailMessage()
    mail.set_content('<p>Paid</p><img src="cid:0"><img src="cid:1">', "html")
    for number, picture in enumerate([receipt([("Corner Cafe Company", "")]), receipt()]):
        picture.save("a.png")
        mail.add_related(Path("a.png").read_bytes(), "image", "png", cid=f"<{number}>")
    Path("a.eml").write_bytes(bytes(mail))
    with scripted([]):
        assert ["41.20" in page for page in read_pages("a.eml")] == [False, True]
