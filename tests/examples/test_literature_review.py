"""The literature review's four packages together, confined, with mocks of the model and of arXiv."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support.documents import pdf
from support.provider import MockProvider

from openprogram.packages.adding import add_package

QUOTE = "Foragers sleep for seven hours each night"
ENTRY = """<entry><id>http://arxiv.org/abs/{}</id><published>2025-02-03</published>
<title>{}</title><summary>{}</summary></entry>"""
ENTRIES = ENTRY.format("2502.1v1", "Rest in bees", f"{QUOTE}.") + ENTRY.format("2502.2v1", "Comets", "Ice and dust.")


@pytest.fixture(autouse=True)
def packages():
    for name in ("paper_search", "paper_screening", "research_synthesis", "research_pipeline"):
        add_package(str(Path(__file__).parents[2] / "examples" / name))


@pytest.fixture
def arxiv():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.searches += parse_qs(urlsplit(self.path).query)["search_query"]
            self.send_response(200)
            self.send_header("Content-Type", "application/atom+xml; charset=utf-8")
            self.end_headers()
            self.wfile.write(f'<feed xmlns="http://www.w3.org/2005/Atom">{ENTRIES}</feed>'.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.searches = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def reply(request):
    prompt = request.prompt
    if "English phrases" in prompt:
        return json.dumps(['bee "sleep")', "forager rest"])
    if "copy one sentence" in prompt:
        assert QUOTE in prompt
        invented = {"quote": "Bees dream of flowers in the winter", "claim": "Bees dream."}
        return json.dumps([{"quote": QUOTE, "claim": "Foragers sleep."}, invented])
    if prompt.startswith("Findings:"):
        return json.dumps([{"findings": [1], "text": "Bees do sleep."}])
    return "NO" if "Comets" in prompt else "YES"


def review(cli, *arguments):
    with MockProvider(reply) as model:
        common = ["--arg", "output_dir=out", "--allow", "write", "--json"]
        run = cli("run", "research_pipeline", "Do foragers sleep?", *common, *arguments, env=model.env).json
    return run, Path("out/report.md").read_text()


def test_review_of_a_search(cli, arxiv):
    place = f"127.0.0.1:{arxiv.server_port}"
    run, report = review(cli, "--arg", f"api=http://{place}/api/query", "--allow", f"http={place}")
    assert arxiv.searches == [
        '(all:"bee sleep" OR all:"forager rest") AND submittedDate:[202501010000 TO 209912312359]'
    ]
    assert run["result"] == "Wrote out/report.md from 1 of 2 papers.\nScreened out: Comets"
    assert "Bees do sleep. (out/sources/2502.1v1.txt, p. 1)" in report and "dream" not in report
    assert QUOTE in Path("out/sources/2502.1v1.txt").read_text()


def test_review_of_a_folder_cites_the_page_and_names_what_it_could_not_read(cli, workspace):
    filler = "\n".join(["The hives stood in a meadow by the river, and were weighed each day."] * 45)
    files = {
        "bees [2025].pdf": pdf("Rest in bees", filler, filler, filler, f"Results\n{QUOTE}."),
        "comets.pdf": pdf("Comets"),
        "cut.pdf": pdf("Lost")[:60],
    }
    (workspace / "papers").mkdir()
    for name, data in files.items():
        (workspace / "papers" / name).write_bytes(data)
    run, report = review(cli, "--arg", "folder=papers")
    assert rf'- Foragers sleep. "{QUOTE}" (papers/bees \[2025\].pdf, p. 5)' in report and "dream" not in report
    assert "Screened out: papers/comets.pdf" in run["result"] and "papers/cut.pdf" in run["missing"][0]["name"]
