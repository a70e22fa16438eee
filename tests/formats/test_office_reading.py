"""What a reader sees in Office files, web pages and mails is in their text."""

import io
import zipfile
from email.message import EmailMessage

import pytest
import xlsxwriter
from support.documents import archive, docx, epub, odt, pdf, pptx, word_file

from openprogram.formats.documents import pages_of, read_document, text_of

RAISED = '<w:vertAlign w:val="superscript"/>'


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs):
    return f"<w:p>{''.join(runs)}</w:p>"


def changed(data, name, old, new, more=None):
    with zipfile.ZipFile(io.BytesIO(data)) as zipped:
        parts = {part: zipped.read(part).decode() for part in zipped.namelist()}
    assert old in parts[name]
    return archive(parts | {name: parts[name].replace(old, new, 1)} | (more or {}))


def workbook(fill):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        fill(book, book.add_worksheet("Q_1"))
    return file.getvalue()


def raised_in_a_cell(book, sheet):
    sheet.write_rich_string(0, 0, "10", book.add_format({"font_script": 1}), "6", " cells")


OPEN_STYLE = (
    '<office:automatic-styles xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0">'
    '<style:style style:name="T1" style:family="text"><style:text-properties style:text-position="super 58%"/>'
    "</style:style></office:automatic-styles><office:body>"
)
POWERS = {
    "a.docx": word_file(paragraph(run("10"), run("6", RAISED), run(" cells"))),
    "moved.docx": word_file(paragraph(run("10"), run("6", '<w:position w:val="8"/>'), run(" cells"))),
    "styled.docx": word_file(
        paragraph(run("10"), run("6", '<w:rStyle w:val="Up"/>'), run(" cells")),
        styles=("styles", f'<w:style w:type="character" w:styleId="Up"><w:rPr>{RAISED}</w:rPr></w:style>'),
    ),
    "a.pptx": pptx('10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>6</a:t></a:r><a:r><a:t> cells'),
    "a.xlsx": workbook(raised_in_a_cell),
    "a.odt": changed(
        odt('10<text:span text:style-name="T1">6</text:span> cells'), "content.xml", "<office:body>", OPEN_STYLE
    ),
    "a.epub": epub("10<sup>6</sup> cells"),
    "a.rtf": rb"{\rtf1 10{\super 6} cells}",
    "switched.rtf": rb"{\rtf1 10\super 6\nosupersub  cells}",
    "a.html": b"<p>10<sup>6</sup> cells",
    "styled.html": b'<p>10<span style="vertical-align: super">6</span> cells',
    "class.html": b'<style>p {margin: 0} .up {vertical-align:super}</style><p>10<span class="a up">6</span> cells',
    "a.eml": b"Content-Type: text/html\n\n<table><tr><td>10<SUP>6</SUP> cells</table>",
}


@pytest.mark.parametrize("name", POWERS)
def test_a_raised_mark_never_joins_a_number(name):
    assert "10^6 cells" in pages_of(name, POWERS[name])[0]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("1<sup>st</sup> H<sub>2</sub>O 101<sub>2</sub> 5<sup>*</sup>", "1st H2O 101_2 5*"),
        ("<sup>2</sup>350 and 10<sup>-</sup><sup>3</sup>", "^2 350 and 10^-3"),
        ("<p>7<sup>1</p><p>8</p>", "7^1\n\n8"),
        ("<pre>10<sup>6</sup></pre>", "```\n10^6\n```"),
        ('<header class="site-header">No. 77</header><nav>Menu</nav><footer>VAT 1</footer>', "No. 77\n\nVAT 1"),
        ('Name <input value="A &lt;b&gt;"><input type="password" value="x"><input type=hidden value=y>', "Name A <b>"),
        ("Plan <select><option>Free<option selected>Pro</select> <input type=checkbox checked>", "Plan Pro [x]"),
        ("<script>a = '<input value=1>'</script>Text", "Text"),
    ],
)
def test_a_web_page_reads_as_it_is_shown(html, text):
    assert pages_of("a.html", html.encode())[0].strip() == text


def test_a_word_file_has_its_header_footer_and_comments():
    body = paragraph('<w:commentRangeStart w:id="0"/>', run("Due in 30 days"), '<w:commentRangeEnd w:id="0"/>')
    body += paragraph("<w:r><w:t>Part 5</w:t><w:noBreakHyphen/><w:t>6</w:t></w:r>")
    body += '<w:sectPr><w:headerReference r:id="header"/><w:footerReference r:id="footer"/></w:sectPr>'
    data = word_file(
        body,
        header=("hdr", paragraph(run("Invoice 17"), run("2", RAISED))),
        footer=("ftr", paragraph(run("VAT GB1"))),
        comments=("comments", f'<w:comment w:id="0" w:author="Ann">{paragraph(run("We said 45"))}</w:comment>'),
    )
    assert text_of("a.docx", data).strip().split("\n\n") == [
        "Invoice 17^2",
        "Due in 30 days",
        "Part 5-6",
        "VAT GB1",
        '[Comment by Ann on "Due in 30 days": We said 45]',
    ]


def test_an_open_document_has_its_header_and_comments():
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text", "style"))
    header = "<style:header><text:p>Invoice 17</text:p></style:header>"
    styles = (
        f"<office:document-styles {spaces}><style:master-page>{header}</style:master-page></office:document-styles>"
    )
    note = "<office:annotation><text:p>45 &amp; more</text:p></office:annotation>"
    data = changed(odt("Due in 30 days"), "content.xml", "30", f"30{note}", {"styles.xml": styles})
    assert text_of("a.odt", data) == "Invoice 17\n\nDue in 30 days\n\n[Comment: 45 & more]\n"


def test_rtf_has_its_header():
    assert text_of("a.rtf", rb"{\rtf1{\header Invoice 17\par}Due}").split() == ["Invoice", "17", "Due"]


def test_a_slide_has_its_comments():
    link = '<Relationships><Relationship Id="c" Type="x/comments" Target="../comments/1.xml"/></Relationships>'
    more = {"ppt/slides/_rels/1.xml.rels": link, "ppt/comments/1.xml": "<cmLst><cm><text>Check</text></cm></cmLst>"}
    data = changed(pptx("one", "two"), "ppt/slides/1.xml", "two", "two", more)
    assert pages_of("a.pptx", data) == ["one\n", "two\n\n[Comment: Check]\n"]


@pytest.mark.parametrize("sheets", [1, 2])
def test_a_sheet_has_its_filtered_rows_and_what_is_around_its_cells(sheets):
    def fill(book, sheet):
        sheet.write_column(0, 0, ["who", "Ann", "Bob"])
        sheet.set_row(2, None, None, {"hidden": True})
        sheet.write_comment(1, 0, "Left in May", {"author": "Cy"})
        sheet.set_header('&L&"Arial,Bold"&12R&&D&RList 7')
        sheet.insert_textbox(5, 2, "Draft")
        if sheets == 2:
            book.add_worksheet().write(0, 0, "other")

    pages = pages_of("a.xlsx", workbook(fill))
    assert len(pages) == sheets
    assert pages[0].endswith("| Bob |\n\nR&D List 7\n\nDraft\n\n[Comment by Cy on A2: Left in May]\n")


def test_a_mails_attachments_are_its_further_pages():
    mail, earlier = EmailMessage(), EmailMessage()
    mail["Subject"] = "损坏"
    mail.set_content("<p>Le vase est <b>cassé</b></p>", subtype="html", charset="latin-1", cte="base64")
    mail.add_related(b"\0", maintype="image", subtype="png", cid="<logo>", disposition="inline")
    mail.add_attachment(pdf("one", "Total 40"), maintype="application", subtype="pdf", filename="Büro.pdf")
    mail.add_attachment("Größe;5\n", subtype="csv", charset="latin-1", filename="a.csv")
    earlier.set_content("Envoyé lundi")
    earlier.add_attachment(docx("lamp"), maintype="application", subtype="octet-stream", filename="b.docx")
    mail.add_attachment(earlier)
    pages = read_document("a.eml", bytes(mail), with_words=True)
    assert [page.text.strip() for page in pages] == [
        "Subject: 损坏\nAttachments: Büro.pdf, a.csv, message.eml\n\nLe vase est **cassé**",
        "[Attachment: Büro.pdf]\none",
        "[Attachment: Büro.pdf]\nTotal 40",
        "[Attachment: a.csv]\nGröße;5",
        "[Attachment: message.eml]\nAttachments: b.docx\n\nEnvoyé lundi",
        "[Attachment: message.eml]\n[Attachment: b.docx]\nlamp",
    ]
    assert [pages[2].text[word.start : word.end] for word in pages[2].words] == ["Total", "40"]


def test_mails_inside_mails_have_a_limit():
    data = b"Content-Type: message/rfc822\n\n" * 30 + b"\ndeep"
    assert "more than 10 mails deep" in read_document("a.eml", data)[-1].problem


def alternatives(plain, html):
    parts = f"--b\nContent-Type: text/plain\n\n{plain}\n--b\nContent-Type: text/html\n\n{html}\n--b--\n"
    return f"Content-Type: multipart/alternative; boundary=b\n\n{parts}".encode()


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (b"Content-Type: text/plain; charset=iso-8859-1\n\nPay \x8050", "Pay €50"),
        (b"To: ann@\nDate: soon\n\nbody", "To: ann@\nDate: soon\n\nbody"),
        (
            "From: Zoë <z@x.org>\nSubject: =?utf-8?q?caf=C3?=\n =?utf-8?q?=A9?=\n".encode(),
            "From: Zoë <z@x.org>\nSubject: café",
        ),
        (alternatives("Please view this in HTML", "<p>Total 40</p>"), "Total 40"),
        (alternatives("Total 40", '<a href="https://x.org/1"><b>Total</b></a> 40'), "Total 40"),
        (
            alternatives("The total is 40, due in May", "<p>See the text</p>"),
            "The total is 40, due in May\n\nSee the text",
        ),
    ],
)
def test_a_mail_reads_as_a_mail_program_shows_it(source, text):
    assert text_of("a.eml", source) == text
