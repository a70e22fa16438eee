"""The order, spelling and places of a PDF's words."""

import math
import random
import textwrap
from pathlib import Path

import pypdfium2
import pytest
from PIL import ImageOps
from support.documents import at, drawn_pdf, stream

from openprogram.formats.documents import read_document
from openprogram.formats.layout import Piece, lay_out
from openprogram.formats.scans import has_words

HARD = Path(__file__).parents[3] / "shared" / "real" / "hard-pdfs"
STORY = (
    "The ferry leaves the north pier at seven, and takes most of an hour to cross when the wind is against it. "
    "Passengers with bicycles board first, since the racks are at the far end of the lower deck. In winter the "
    "timetable is cut to 3 crossings a day, which the islanders have long said is too few for those who work in "
    "town. The company replies that the boat runs nearly empty after dark, and that the fuel alone costs more than "
    "the fares bring in. A meeting in March settled nothing, although both sides agreed to count the passengers "
    "for a month. Until then the last boat will wait for the evening train, provided that it is not very late."
)
DRAWING_ORDERS = {
    "by column": lambda cells: sorted(cells, key=lambda cell: (cell[0], -cell[1])),
    "last column first": lambda cells: sorted(cells, key=lambda cell: (-cell[0], -cell[1])),
    "by row": lambda cells: sorted(cells, key=lambda cell: (-cell[1], cell[0])),
    "shuffled": lambda cells: random.Random(1).sample(cells, len(cells)),
}
TABLES = {
    "figures": [("Item", "Count", "Price"), ("Desk lamp", "2", "30.00"), ("Olive oil", "1", "10.00")],
    "labels": [("Invoice number:", "2025-0417"), ("Date of issue:", "3 May 2025"), ("Amount due:", "1,250.00")],
    "sentences": [
        ("Name of the insured person", "Ann Lee of the north office"),
        ("Place where goods are held", "The big shed by the river"),
        ("Reason for the late delivery", "Snow on the coast road"),
        ("What the customer wants", "A refund of the whole sum"),
    ],
    "lower case": [
        ("oak shelf with two brackets", "sent to the north office", "40.00"),
        ("pine table with four legs", "kept in the river shed", "95.50"),
        ("glass door, with a frame", "lost on the coast road", "12.00"),
        ("steel rack with six hooks", "sold at the spring fair", "7.25"),
        ("wool rug with a red edge", "given to the day school", "18.00"),
    ],
    "questions": [
        ("Name of the person who signed:", "the head of the north office"),
        ("Place where goods are held:", "in the big shed, by the river"),
        ("Reason for the late delivery:", "snow on the road to the coast"),
        ("What the customer asks for:", "a refund of the whole amount"),
    ],
    "lower case beside figures": [
        (f"a long name of part {name} here", f"{len(name)}.50") for name in STORY.split()[:9]
    ],
}


def page_of(content, **more):
    (page,) = read_document("a.pdf", drawn_pdf(content, **more), with_words=True)
    return page


def flat(text):
    return " ".join(text.split())


def draw(cells, order="by column"):
    return "".join(at(*cell) for cell in DRAWING_ORDERS[order](cells))


def columns(count, top=700, drop=0, lines_in_first=0):
    lines = textwrap.wrap(STORY, 104 // count)
    size = lines_in_first or math.ceil(len(lines) / count)
    return [
        (30 + 550 / count * (n // size), top - 13 * (n % size) - drop * (n // size), t) for n, t in enumerate(lines)
    ]


def table(rows, top=500):
    return [(40 + 180 * x, top - 14 * y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell]


def lines_of(page):
    return [flat(line) for line in page.text.splitlines() if line]


def boxes(page):
    return {page.text[word.start : word.end]: word[2:] for word in page.words}


@pytest.mark.parametrize("order", ["by column", "last column first", "by row"])
@pytest.mark.parametrize("drop", [0, 5])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_columns_of_prose_are_read_in_turn(count, drop, order):
    header = at(30, 770, "Island news") + at(500, 770, "Page 4") + at(200, 730, "The winter ferry", 18)
    footer = at(30, 40, "Printed in town") + at(500, 40, "May 2025")
    text = flat(page_of(header + draw(columns(count, drop=drop), order) + footer).text)
    assert text == f"Island news Page 4 The winter ferry {STORY} Printed in town May 2025"


@pytest.mark.parametrize("lines_in_first", [9, 11, 12])
def test_a_short_last_column_follows_the_first(lines_in_first):
    assert flat(page_of(draw(columns(2, lines_in_first=lines_in_first))).text) == STORY


@pytest.mark.parametrize("order", DRAWING_ORDERS)
@pytest.mark.parametrize("name", TABLES)
def test_a_row_stays_a_row(name, order):
    assert lines_of(page_of(draw(table(TABLES[name]), order))) == [" ".join(row) for row in TABLES[name]]


@pytest.mark.parametrize("order", ["by column", "by row"])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_under_columns_keeps_its_rows(name, order):
    page = page_of(draw(columns(2), order) + draw(table(TABLES[name], top=590), order))
    assert STORY in flat(page.text)
    assert lines_of(page)[-len(TABLES[name]) :] == [" ".join(row) for row in TABLES[name]]


def test_columns_that_both_break_off_near_their_foot_are_read_in_turn():
    lines = textwrap.wrap(STORY, 45)
    left = [(30, 690 - 13 * n, line) for n, line in enumerate(lines[:5])] + [(30, 590, "Notes")]
    right = [(300, 703 - 13 * n - 35 * (n > 5), line) for n, line in enumerate(lines[5:])]
    right[:1] = [(300, 703, "Very"), (400, 703, "wide"), (480, 703, "gaps")]  # a justified line
    assert flat(page_of("".join(at(*cell) for cell in left + right)).text) == " ".join(
        text for _, _, text in left + right
    )


def test_a_lone_figure_stays_under_one_of_two_headings():
    page = page_of(draw([(50, 500, "Debit"), (150, 500, "Credit"), (50, 486, "10.00"), (150, 472, "20.00")], "by row"))
    assert page.text == "Debit\tCredit\n10.00\n\t20.00"


def test_figures_in_two_cells_do_not_read_as_one():
    assert page_of(at(50, 500, "2") + at(150, 500, "150")).text == "2\t150"


@pytest.mark.parametrize(("head", "tail"), [("jean-", "paul@example.org"), ("INV-", "AB1204")])
def test_an_address_or_a_reference_keeps_its_hyphen(head, tail):
    assert page_of(at(50, 500, f"Please quote {head}") + at(50, 488, f"{tail} now")).text.endswith(f"{head}{tail} now")


def test_an_empty_cell_keeps_its_place():
    rows = [("Day", "Debit", "Credit"), ("1 May", "30.00", ""), ("2 May", "", "70.00"), ("3 May", "1.00", "2.00")]
    assert page_of(draw(table(rows), "by row")).text == "\n".join("\t".join(row).rstrip() for row in rows)


@pytest.mark.parametrize("y", [500, 494, 488])
def test_a_wrapped_cell_is_whole_in_its_row(y):
    content = at(40, 500, "Desk lamp with a long") + at(40, 488, "flexible arm") + at(300, y, "2") + at(400, y, "30.00")
    content += at(40, 470, "Chair") + at(300, 470, "1") + at(400, 470, "70.00")
    assert lines_of(page_of(content)) == ["Desk lamp with a long flexible arm 2 30.00", "Chair 1 70.00"]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("(10) Tj /F 6 Tf 4 Ts (6) Tj /F 10 Tf 0 Ts ( cells) Tj", "10^6 cells"),
        ("(10) Tj 4 Ts (6) Tj", "10^6"),
        ("(5) Tj 4 Ts (12) Tj", "5 12"),
        ("(12) Tj /F 6 Tf 4 Ts (3) Tj /F 10 Tf 0 Ts (45) Tj", "12^3 45"),
        ("/F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts (350) Tj", "^2 350"),
        ("(1) Tj /F 6 Tf 4 Ts (st) Tj /F 10 Tf 0 Ts ( May) Tj", "1st May"),
        ("(H) Tj /F 6 Tf -2 Ts (2) Tj /F 10 Tf 0 Ts (O) Tj", "H2O"),
        ("(101) Tj /F 6 Tf -2 Ts (2) Tj", "101_2"),
        ("40 Tc [(03)4000(,)4000(4)4000(6)4000(2)] TJ", "0\t3,462"),
        ("2 Tc (TOTAL 2024) Tj", "TOTAL 2024"),
        ("[(M)-110(\\310)444(uller)] TJ", "Müller"),
        ("12 TL (the docu-) Tj (ment is) ' (Anglo-) ' (Saxon, 10-) ' (20) '", "the document is\nAnglo-Saxon, 10-\n20"),
    ],
)
def test_characters_are_joined_as_a_reader_joins_them(content, text):
    assert page_of(f"BT /F 10 Tf 72 700 Td {content} ET").text == text


def test_a_mark_that_is_drawn_later_is_still_a_mark():
    content = at(72, 700, "1,250") + at(72, 686, "next line") + at(97.2, 704, "2", 6)
    assert page_of(content).text == "1,250^2\nnext line"


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("matrix", ["1 0 0 1 0 0", "0 1 -1 0 600 0", "-1 0 0 -1 600 800", "0 -1 1 0 0 800"])
def test_turned_text_reads_the_same_and_each_word_is_where_it_is_shown(matrix, rotation):
    rows = TABLES["figures"]
    keys = f"/Rotate {rotation}/CropBox[10 20 590 790]"
    content = f"{matrix} cm {draw(table(rows))}"
    page = page_of(content, page=keys)
    assert lines_of(page) == [" ".join(row) for row in rows]
    picture = pypdfium2.PdfDocument(drawn_pdf(content, page=keys))[0].render().to_pil().convert("L")
    ink = [
        10_000 * edge / size for edge, size in zip(ImageOps.invert(picture).getbbox(), picture.size * 2, strict=True)
    ]
    edges = [pick(word[2 + n] for word in page.words) for n, pick in enumerate((min, min, max, max))]
    assert edges == pytest.approx(ink, abs=60)
    assert [page.text[word.start : word.end] for word in page.words] == page.text.split()


def test_what_is_cropped_away_is_not_read():
    assert page_of(at(72, 700, "shown") + at(72, 100, "cut"), page="/CropBox[0 400 600 800]").text == "shown"


def test_what_was_added_to_a_page_is_read_beside_its_label():
    look = stream(at(0, 4, "4200 EUR"), "/Subtype/Form/BBox[0 0 100 16]/Resources<</Font<</F 5 0 R>>>>")
    tick = stream(at(0, 2, "4"), "/Subtype/Form/BBox[0 0 10 10]/Resources<</Font<</F 5 0 R>>>>")
    more = [
        look,
        tick,
        "<</Subtype/FreeText/F 4/Rect[200 696 300 712]/Contents(4200 EUR)/AP<</N 6 0 R>>>>",
        "<</Subtype/FreeText/F 4/Rect[200 676 300 692]/Contents(Ann Lee)>>",
        "<</Subtype/Widget/FT/Btn/T(paid)/F 4/V/Yes/AS/Yes/Rect[200 658 210 668]/AP<</N<</Yes 7 0 R>>>>>>",
        "<</Subtype/Text/Rect[400 700 420 720]/T(Bob)/Contents(Too much)>>",
        "<</Subtype/FreeText/F 2/Rect[200 600 300 616]/Contents(hidden)/AP<</N 6 0 R>>>>",
    ]
    page = page_of(
        at(72, 700, "Amount:") + at(72, 680, "Name:") + at(72, 660, "Paid:"),
        page="/CropBox[50 50 600 800]/Annots[8 0 R 9 0 R 10 0 R 11 0 R 12 0 R]",
        catalog="/AcroForm<</Fields[10 0 R]>>",
        more=more,
    )
    assert lines_of(page) == ["Amount: 4200 EUR", "Name: Ann Lee", "Paid: [x]", "[Comment by Bob: Too much]"]
    assert boxes(page)["4200"][0] == pytest.approx(10_000 * 150 / 550, abs=10)


def composite_font(characters=""):
    """Its codes, from 1, stand for these characters. With none, it does not say what they stand for."""
    pairs = " ".join(f"<{code:04x}> <{text.encode('utf-16-be').hex()}>" for code, text in enumerate(characters, 1))
    cmap = f"begincmap 1 begincodespacerange <0000> <ffff> endcodespacerange {len(characters)} beginbfchar {pairs}"
    system = "/CIDToGIDMap/Identity/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>"
    return {
        "font": "/Subtype/Type0/BaseFont/Arial/Encoding/Identity-H/DescendantFonts[6 0 R]"
        + "/ToUnicode 7 0 R" * bool(characters),
        "more": [
            f"<</Type/Font/Subtype/CIDFontType2/BaseFont/Arial/DW 500/FontDescriptor 8 0 R{system}>>",
            stream(f"{cmap} endbfchar endcmap"),
            "<</FontName/Arial/Flags 32/FontBBox[0 -200 1000 900]/Ascent 900/Descent -200>>",
        ],
    }


def shown(cells):
    """A page with each text drawn from left to right, just as it is given."""
    letters = sorted({letter for _, _, text in cells for letter in text})
    codes = ["".join(f"{letters.index(letter) + 1:04x}" for letter in text) for _, _, text in cells]
    content = "".join(f"BT /F 10 Tf {x} {y} Td <{code}> Tj ET " for (x, y, _), code in zip(cells, codes, strict=True))
    return page_of(content, **composite_font(letters))


@pytest.mark.parametrize(
    ("seen", "read"),
    [
        (".םילקש 350 אוה םוכסה", "הסכום הוא 350 שקלים."),
        ("12/05/2024 דע (17% ללוכ) ₪1,250.50 ריחמ", "מחיר ₪1,250.50 (כולל 17%) עד 12/05/2024"),
        ("03-1234567 ןופלט ,Windows 10 Pro רובע םולשת", "תשלום עבור Windows 10 Pro, טלפון 03-1234567"),
        ("םימי 20-ל 10 ןיב", "בין 10 ל-20 ימים"),
        ("ףוס 9 7 5 הרתי", "יתרה 5 7 9 סוף"),
        ("The words םלוע םולש mean 2 things.", "The words שלום עולם mean 2 things."),
        ("لاير ١٢٣٤ غلبملا", "المبلغ ١٢٣٤ ريال"),
    ],
)
def test_right_to_left_text_is_in_reading_order(seen, read):
    assert shown([(100, 700, seen)]).text == read


def test_a_right_to_left_table_starts_at_the_right():
    page = shown(table([("ריחמ", "תומכ", "טירפ"), ("75", "12", "תרבחמ"), ("18", "40", "7")]))
    assert page.text == "פריט\tכמות\tמחיר\nמחברת\t12\t75\n7\t40\t18"


def test_text_that_runs_down_the_page_is_read_from_the_right():
    lines = ["今日は晴れです", "明日は雨でしょう"]
    letters = "".join(lines)
    pairs = " ".join(f"<{65 + n:02x}> <{ord(letter):04x}>" for n, letter in enumerate(letters))
    cmap = f"begincmap 1 begincodespacerange <00> <ff> endcodespacerange {len(letters)} beginbfchar {pairs} endbfchar"
    content = "".join(
        at(300 - 16 * x, 700 - 10 * y, chr(65 + letters.index(letter)))
        for x, line in enumerate(lines)
        for y, letter in enumerate(line)
    )
    page = page_of(content, font="/Subtype/Type1/BaseFont/Courier/ToUnicode 6 0 R", more=[stream(cmap)])
    assert page.text.split() == lines


def test_a_text_layer_of_glyph_numbers_needs_ocr():
    codes = "".join(f"{ord(letter) - 29:04x}" for letter in "The total is 350 euros")
    page = page_of(f"BT /F 10 Tf 72 700 Td <{codes}> Tj ET", **composite_font())
    assert page.is_scanned and not has_words(page.text)


@pytest.mark.parametrize("degrees", [0, 1.5, -4, 90, 183])
def test_the_rows_of_a_skewed_receipt_stay_rows(degrees):
    rows = [("MILK 2 L", "3.10"), ("BREAD", "2.45"), ("TOTAL", "5.55"), ("CASH", "10.00"), ("CHANGE", "4.45")]
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    chance = random.Random(2)
    pieces = []
    for y, row in enumerate(rows):
        for x, text in zip((-300, 250), row, strict=True):
            corners = [(0, 0), (14 * len(text), 0), (14 * len(text), 28), (0, 28)]
            points = [
                complex(x + dx, 27 * y + dy + chance.uniform(-0.5, 0.5)) * turn + 500 + 500j for dx, dy in corners
            ]
            pieces.append(Piece.from_corners(text, [(point.real, point.imag) for point in points]))
    page = lay_out(sorted(pieces, key=lambda piece: piece.y), 1000, 1000)
    assert lines_of(page) == [" ".join(row) for row in rows]
    assert [page.text[word.start : word.end] for word in page.words] == page.text.split()


@pytest.mark.parametrize("seed", range(40))
def test_no_piece_is_lost_or_repeated_however_they_lie(seed):
    chance = random.Random(seed)
    texts = [*STORY.split(", "), "7", "1.50", "שלום", "(", "日本語", "x"]
    pieces = [
        Piece(text, chance.choice([0, 200, 400]), 6 * chance.randrange(60), 2 * len(text), chance.choice([6, 10, 10]))
        for text in chance.choices(texts, k=chance.randrange(80))
    ]
    page = lay_out(pieces, 600, 400)
    read = "".join(page.text[word.start : word.end] for word in page.words).replace(")", "(")
    assert sorted(read) == sorted("".join(piece.text for piece in pieces).replace(" ", ""))


@pytest.mark.skipif(not HARD.is_dir(), reason="The published files are kept outside the repository")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ca-warn-report", "07/01/2015 Maxim Integrated Product San Jose 150 Closure Permanent"),
        ("federal-register-2020-17221", "the Ethiopian Civil Aviation Authority (ECAA). The data from the flight"),
        ("issue-598-example", "Explain the importance of asking questions"),
        ("nics-background-checks-2015-11", "Alaska 209 3,062 3,209 191 184 0 9 3"),
        ("right_to_left_01", "تحسين الإنتاجية وحل المشكلات من خلال البرمجة"),
    ],
)
def test_published_pdfs_are_read(name, text):
    assert text in flat(" ".join(page.text for page in read_document("a.pdf", (HARD / f"{name}.pdf").read_bytes())))
