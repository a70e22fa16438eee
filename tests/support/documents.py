"""The smallest valid documents of each format, built from their text."""

import io
import zipfile

_OOXML = "http://schemas.openxmlformats.org"
_RELATION = f"{_OOXML}/officeDocument/2006/relationships"
_ODF = "urn:oasis:names:tc:opendocument:xmlns"

SCAN = "q 595 0 0 842 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 40> EI Q"
"""A page of `pdf` that is one dark picture."""


def pdf(*pages, trailer=""):
    """A page is its text. `SCAN` in it stands for a picture."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for page in pages:
        lines = enumerate(page.replace(SCAN, "").splitlines())
        content = SCAN * (SCAN in page) + "".join(f" BT /F 11 Tf 72 {770 - 14 * n} Td ({t}) Tj ET" for n, t in lines)
        resources = "/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{resources}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    return _pdf_of(objects, trailer)


def drawn_pdf(content, page="", catalog="", font="/Subtype/Type1/BaseFont/Helvetica", more=()):
    """One page of 600 by 800 points. The font /F is object 5, and `more` are the objects from 6 on."""
    return _pdf_of(
        [
            f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
            "<</Type/Pages/Count 1/Kids[3 0 R]>>",
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 5 0 R>>>>/Contents 4 0 R{page}>>",
            stream(content),
            f"<</Type/Font{font}>>",
            *more,
        ]
    )


def stream(content, keys=""):
    return f"<<{keys}/Length {len(content)}>>\nstream\n{content}\nendstream"


def at(x, y, text, size=10):
    """What draws this text, with `y` from the foot of the page."""
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET\n"


def _pdf_of(objects, trailer=""):
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    size = len(objects) + 1
    end = f"trailer\n<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{end}".encode()


def encrypted_pdf():
    keys = f"/O<{'11' * 32}>/U<{'22' * 32}>"
    return pdf("secret", trailer=f"/Encrypt<</Filter/Standard/V 1/R 2/P -4{keys}>>/ID[<00><00>]")


def archive(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, content in parts.items():
            zipped.writestr(name, content, zipfile.ZIP_STORED if name == "mimetype" else None)
    return file.getvalue()


def _relations(kind, *targets):
    links = "".join(f'<Relationship Id="r{n}" Type="{_RELATION}/{kind}" Target="{t}"/>' for n, t in enumerate(targets))
    return f'<Relationships xmlns="{_OOXML}/package/2006/relationships">{links}</Relationships>'


def _office(main, kind, parts):
    content_type = f"application/vnd.openxmlformats-officedocument.{kind}.main+xml"
    types = f'<Types xmlns="{_OOXML}/package/2006/content-types"><Override PartName="/{main}" '
    types += f'ContentType="{content_type}"/></Types>'
    return archive({"[Content_Types].xml": types, "_rels/.rels": _relations("officeDocument", main), **parts})


def docx(text):
    return word_file(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>")


def word_file(body, **parts):
    """Each of the `parts` is named for its kind, which is also its id, and is its root's name with its content."""
    spaces = f'xmlns:w="{_OOXML}/wordprocessingml/2006/main" xmlns:r="{_RELATION}"'
    files = {f"word/{kind}.xml": f"<w:{root} {spaces}>{xml}</w:{root}>" for kind, (root, xml) in parts.items()}
    links = "".join(f'<Relationship Id="{kind}" Type="{_RELATION}/{kind}" Target="{kind}.xml"/>' for kind in parts)
    if parts:
        files["word/_rels/document.xml.rels"] = _relations("").replace("</", f"{links}</")
    files["word/document.xml"] = f"<w:document {spaces}><w:body>{body}</w:body></w:document>"
    return _office("word/document.xml", "wordprocessingml.document", files)


def pptx(*slides):
    spaces = f'xmlns:p="{_OOXML}/presentationml/2006/main" xmlns:a="{_OOXML}/drawingml/2006/main" xmlns:r="{_RELATION}"'
    ids = "".join(f'<p:sldId id="{256 + n}" r:id="r{n}"/>' for n in range(len(slides)))
    parts = {
        "ppt/presentation.xml": f"<p:presentation {spaces}><p:sldIdLst>{ids}</p:sldIdLst></p:presentation>",
        "ppt/_rels/presentation.xml.rels": _relations("slide", *(f"slides/{n}.xml" for n in range(len(slides)))),
    }
    for n, text in enumerate(slides):
        shape = f"<p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
        parts[f"ppt/slides/{n}.xml"] = f"<p:sld {spaces}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>"
    return _office("ppt/presentation.xml", "presentationml.presentation", parts)


def _open_document(kind, body):
    spaces = f'xmlns:office="{_ODF}:office:1.0" xmlns:text="{_ODF}:text:1.0" xmlns:draw="{_ODF}:drawing:1.0"'
    content = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return archive(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "content.xml": f"<office:document-content {spaces}>{content}</office:document-content>",
        }
    )


def odt(text):
    return _open_document("text", f"<text:p>{text}</text:p>")


def odp(*slides):
    page = '<draw:page draw:name="s"><draw:frame><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame></draw:page>'  # noqa: E501
    return _open_document("presentation", "".join(map(page.format, slides)))


def epub(text):
    files = '<rootfiles><rootfile full-path="book.opf" media-type="application/oebps-package+xml"/></rootfiles>'
    items = '<manifest><item id="a" href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
    spine = '<spine><itemref idref="a"/></spine>'
    return archive(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": f'<container xmlns="{_ODF}:container">{files}</container>',
            "book.opf": f'<package xmlns="http://www.idpf.org/2007/opf">{items}{spine}</package>',
            "a.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body><p>{text}</p></body></html>',
        }
    )
