"""Documents, e-mail and encodings, through the recorded tools."""

import base64
import io
import json
import os
import random
import sys
from email.message import EmailMessage
from pathlib import Path

import pytest
from PIL import Image
from support.documents import SCAN, archive, docx, encrypted_pdf, epub, odp, odt, pdf, pptx

from openprogram import agent, llm, scripted
from openprogram.errors import ToolError
from openprogram.formats import process
from openprogram.formats.documents import pages_of, text_of
from openprogram.testing import tool_call
from openprogram.tools import edit_file, find_passages, read_file, read_pages, search_files, write_file

REAL = Path(__file__).parents[3] / "shared" / "real"
DOCUMENTS = {
    "a.pdf": pdf("first", "cracked lamp"),
    "a.docx": docx("cracked lamp"),
    "a.pptx": pptx("first", "cracked lamp"),
    "a.odt": odt("cracked lamp"),
    "a.odp": odp("first", "cracked lamp"),
    "a.epub": epub("cracked lamp"),
    "word-file.pdf": docx("cracked lamp"),
    "no-suffix": pdf("cracked lamp"),
}
BAD = {
    "locked.pdf": (encrypted_pdf(), "encrypted"),
    "cut.pdf": (pdf("text")[:200], "truncated"),
    "cut-update.pdf": (pdf("text") + b"9 0 obj <<", "truncated"),
    "cut.docx": (docx("text")[:300], "truncated"),
    "login.pdf": (b"<html>Sign in</html>", "misnamed"),
    "empty.xlsx": (b"", "is empty"),
    "photos.docx": (archive({"a.txt": "a"}), "an archive"),
    "mail.msg": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + "__substg1.0_".encode("utf-16-le"), r"Save it as \.eml"),
}


@pytest.fixture
def model(workspace):
    with scripted(lambda prompt: "seen", allow=["write"]) as model:
        yield model


def save(files):
    for name, data in files.items():
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_document_is_read_and_searched_but_never_overwritten_with_text(model, name):
    save({name: DOCUMENTS[name]})
    assert read_file(name) == "\n\n".join(read_pages(name))
    assert [page.strip() for page in read_pages(name)] == ["first"] * ("first" in read_file(name)) + ["cracked lamp"]
    assert [line.partition(":")[0] for line in search_files("cracked")] == [name]
    for write in (lambda: write_file(name, "text"), lambda: edit_file(name, "lamp", "vase")):
        with pytest.raises(ToolError, match="binary document"):
            write()
    assert Path(name).read_bytes() == DOCUMENTS[name]


def test_html_has_a_source_and_a_readable_text(model):
    source = "<script>x</script><h1>Hi</h1>"
    save({"a.html": source})
    assert read_file("a.html") == source and read_pages("a.html") == ["# Hi\n"]


@pytest.mark.parametrize(
    ("name", "source"),
    [("a.eml", "Content-Transfer-Encoding: quoted-printable\n\nold caf=C3=A9\n"), ("a.rtf", r"{\rtf1 old caf\'e9}")],
)
def test_decoded_text_is_never_written_over_its_source(model, name, source):
    save({name: source})
    text = read_file(name)
    assert text.strip() == "old café" and [text] == read_pages(name) and search_files("café")
    for write in (lambda: write_file(name, text + "more"), lambda: edit_file(name, "café", "tea")):
        with pytest.raises(ToolError, match="decoded text"):
            write()
    edit_file(name, "old", "new")
    write_file(name, read_file(name, encoding="utf-8").replace("new", "newer"))
    assert Path(name).read_text() == source.replace("old", "newer")


def test_a_mail_that_the_run_writes_can_be_written_again(model):
    for body in ("one", "two"):
        write_file("draft.eml", f"Subject: x\n\n{body}")
    assert read_file("draft.eml") == "Subject: x\n\ntwo"


def test_an_attachment_that_cannot_be_read_is_missing(model):
    mail = EmailMessage()
    mail.set_content("See these")
    for name, data in {"locked.pdf": encrypted_pdf(), "scan.pdf": pdf(SCAN), "good.docx": docx("lamp")}.items():
        mail.add_attachment(data, maintype="application", subtype="octet-stream", filename=name)
    save({"a.eml": bytes(mail)})
    assert [line.split(": ")[1] for line in search_files("lamp")] == ["lamp"]
    locked, scan = (entry["message"] for entry in model.run.missing)
    assert "locked.pdf cannot be read: it is encrypted" in locked and "a.eml has no text layer on page 3" in scan


@pytest.mark.parametrize("scan", [SCAN, f"{SCAN}Scanned on Monday"])
def test_a_scanned_page_among_others_is_named_and_missing(model, scan):
    save({"a.pdf": pdf(*["text"] * 20, scan, "", "end")})
    assert "[Page 21 has no text layer" in read_file("a.pdf")
    assert [number for number, page in enumerate(read_pages("a.pdf"), 1) if "is missing" in page] == [21]
    assert ["no text layer on page 21." in entry["message"] for entry in model.run.missing] == [True]


def test_a_blank_page_is_named_without_a_warning(model):
    save({"a.pdf": pdf("text", "")})
    note = "[Page 2 has no text layer, and looks blank]"
    assert read_pages("a.pdf") == ["text", note] and note in read_file("a.pdf") and not model.run.warnings


def test_a_model_sees_the_pages_of_a_pdf(model):
    save({"a.pdf": pdf("text", SCAN), "long.pdf": pdf(*["text"] * 51)})
    llm("Read", images=["a.pdf", "a.pdf#page=2"])
    files = [io.BytesIO(base64.b64decode(image.data)) for image in model.requests[0].messages[-1].images]
    assert [Image.open(file).convert("L").getpixel((500, 900)) for file in files] == [255, 64, 64]
    for path in ("long.pdf", "a.pdf#page=3"):
        with pytest.raises(ValueError, match="#page=1-"):
            llm("Read", images=[path])


def test_a_bad_document_is_an_error_alone_and_missing_from_a_search(model):
    save({name: data for name, (data, _) in BAD.items()} | {"good.docx": docx("text"), "a.jar": archive({"a": ""})})
    for name, (_, cause) in BAD.items():
        with pytest.raises(ToolError, match=f"{name} .*{cause}"):
            read_file(name)
    assert search_files("text") == ["good.docx:1: text"]
    assert [entry["name"] for entry in model.run.missing] == sorted(BAD)


def test_an_archive_bomb_is_refused():
    with pytest.raises(ToolError, match=r"bomb\.docx .*too large"):
        text_of("bomb.docx", docx("a" * (200 << 20)))


def test_a_parser_is_held_to_its_memory_and_time(monkeypatch):
    with pytest.raises(ToolError, match=r"big .*1024 MiB of memory"):
        process.run_parser("operator:mul", "big", b"x", 2 << 30)
    monkeypatch.setattr(process, "_BASE_SECONDS", 0.2)
    with pytest.raises(ToolError, match=r"slow .*longer than the limit"):
        process.run_parser("builtins:exec", "slow", b"while True: pass")
    assert text_of("a.odt", odt("still works")) == "still works\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has Landlock and seccomp")
def test_a_parser_has_no_keys_no_sockets_and_none_of_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    (tmp_path / "mine").touch()
    attempts = {
        "import os; os.environ['OPENAI_API_KEY']": "OPENAI_API_KEY",
        "import socket; socket.socket()": "not permitted",
        f"open({str(tmp_path / 'mine')!r})": "denied",
        f"open({str(tmp_path / 'new')!r}, 'w')": "denied",
    }
    for code, refusal in attempts.items():
        with pytest.raises(ToolError, match=refusal):
            process.run_parser("builtins:exec", "probe", code.encode())


def test_damaged_files_give_text_or_an_error_that_names_them():
    chance = random.Random(11)
    mail = b'Subject: =?x?q?a?=\nContent-Type: multipart/mixed; boundary="b"\n\n--b\n\ntext\n--b--\n'
    for name, whole in [*DOCUMENTS.items(), ("a.eml", mail), ("a.txt", "déjà vu".encode("utf-16"))] * 2:
        data = bytearray(whole)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            assert all(isinstance(page, str) for page in pages_of(name, bytes(data)))
        except ToolError as error:
            assert str(error).startswith(name)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "city,reports\nMayagüez,4\nSan Germán,5\n"),
        ("cp1252", "plain\n" * 50_000 + "It’s “fine” – £5\n"),
        ("cp1251", "Клиент получил повреждённую посылку.\n"),
        ("cp1250", "Klient otrzymał uszkodzoną paczkę i prosi o zwrot pieniędzy.\n"),
        ("gbk", "客户说包装破损，要求退货\n"),
        ("big5", "客戶說包裝破損，要求退貨\n"),
        ("cp932", "注文した商品が壊れていました。\n"),
        ("euc-kr", "주문한 상품이 파손되었습니다.\n"),
        ("utf-16", "a\tb\n"),
        ("utf-16-be", "no byte-order mark\n"),
        ("utf-32", "a\n"),
        ("utf-8", "Ã© +AGE- \x1b$B\n"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_text_is_read_and_edited_in_its_own_encoding(model, encoding, text):
    save({"a.txt": f"old\n{text}".encode(encoding)})
    assert read_file("a.txt") == f"old\n{text}"
    edit_file("a.txt", "old\n", "new\n")
    assert Path("a.txt").read_bytes() == f"new\n{text}".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "gb18030"])
def test_a_byte_order_mark_is_not_text_and_is_kept(model, encoding):
    save({"a.txt": "\ufeffname\r\nZoë\r\n".encode(encoding)})
    assert read_file("a.txt") == read_file("a.txt", encoding=encoding) == "name\nZoë\n"
    edit_file("a.txt", "name", "名")
    assert Path("a.txt").read_bytes() == "\ufeff名\r\nZoë\r\n".encode(encoding)
    write_file("a.txt", read_file("a.txt") + "Ann\n")
    assert Path("a.txt").read_bytes() == "\ufeff名\r\nZoë\r\nAnn\r\n".encode(encoding)


@pytest.mark.parametrize("text", ["GIF89a is a format", "a \x1b$B$3$s\x1b(B", "+/v8-a", '<meta charset="gbk">é'])
def test_valid_utf_8_is_never_taken_for_anything_else(model, text):
    save({"a.txt": text.encode()})
    assert read_file("a.txt") == text
    assert not model.run.warnings


def test_an_encoding_that_chardet_does_not_choose_can_be_named(model):
    save({"a.txt": "Größe\r\n".encode("cp850")})
    write_file("a.txt", read_file("a.txt", encoding="cp850") + "Köln\n")
    assert Path("a.txt").read_bytes() == "Größe\r\nKöln\r\n".encode("cp850")


def test_a_doubtful_encoding_is_warned_of_and_a_bad_byte_is_missing(model):
    save({"short.txt": "Łódź".encode("cp1250"), "cut.log": "Grüße aus Köln, 杭州".encode()[:-1]})
    read_file("short.txt")
    assert read_file("short.txt", encoding="cp1250") == "Łódź"
    assert read_file("cut.log") == "Grüße aus Köln, 杭\ufffd"
    assert [warning.split()[0] for warning in model.run.warnings] == ["short.txt"]
    assert [entry["name"] for entry in model.run.missing] == ["cut.log"]


def test_passages_are_ranked_in_english_and_chinese_and_cite_their_pages(model):
    filler = "The committee met and discussed the usual matters.\n" * 40
    chinese = "会议讨论了日常事务。" * 300 + "商品损坏时可在三十天内申请退\n款。" + "今天天气很好。" * 300
    save({"terms.pdf": pdf(filler, f"{filler}Refunds are paid within 30 days."), "条款.txt": chinese, "b.txt": filler})
    for question, path, page, words in [
        ('When is the "refund" paid? (NEAR* AND -', "terms.pdf", 2, "30 days"),
        ("怎么退款？", "条款.txt", 1, "三十天"),
    ]:
        best = find_passages(question, limit=3)[0]
        assert (best.path, best.page) == (path, page)
        assert words in best.text and best.text in read_pages(path)[page - 1] and len(best.text) <= 1000
    assert find_passages("zebra") == find_passages("?") == find_passages("refund", "*.txt") == []


def test_an_agent_reads_numbered_pages_and_sees_each_files_match(workspace):
    save({"a.pdf": pdf("one", "two"), "a.json": "x" * 90_000 + "VAT", "log": "VAT due\n" * 9000, "m.py": "VAT = 21"})
    save({"z.log": "VAT paid\n" * 9000})
    script = [[tool_call("read_pages", path="a.pdf", page=2), tool_call("search_files", regex="VAT")], "done"]
    with scripted(script) as model:
        agent("Look")
    pages, found = (message.text for message in model.requests[1].messages[-2:])
    assert pages == "[Page 2 of 2]\ntwo\n"
    assert "m.py:1: VAT = 21" in found and "xVAT [cut" in found and "of 18,002 matching lines in 4 files" in found


def test_a_confined_worker_reads_documents_but_cannot_import_their_parsers(cli, workspace):
    save({"a.pdf": pdf("lamp"), "a.txt": "déjà vu, très tôt".encode("cp1252")})
    draft = """def workflow():
    import importlib.util
    from openprogram.formats.documents import pictures_of
    pictures = pictures_of("a.pdf", open("a.pdf", "rb").read(), 1, 1)
    return [read_pages("a.pdf"), read_file("a.txt"), len(pictures), bool(importlib.util.find_spec("chardet"))]"""
    done = cli("run", cli.draft(draft), "--json")
    assert json.loads(done.stdout)["result"] == [["lamp"], "déjà vu, très tôt", 1, False]


@pytest.mark.skipif(not REAL.is_dir(), reason="The published files are kept outside the repository")
def test_published_files_are_read():
    for path in (REAL / "ftc").rglob("*.csv"):
        data = path.read_bytes()
        if data.decode(errors="ignore").encode() != data:
            assert text_of(path.name, data).splitlines() == data.decode("cp1252").splitlines()
    texts = {name: text_of(name, (REAL / "documents" / name).read_bytes()) for name in os.listdir(REAL / "documents")}
    assert "\nSKU-9201\t\t780\t778\t\tOK\n" in texts["inventory.pdf"] and "TOTAL $821.14" in texts["receipt.pdf"]
    assert len(pages_of("test.xlsx", (REAL / "documents/test.xlsx").read_bytes())) == 2
