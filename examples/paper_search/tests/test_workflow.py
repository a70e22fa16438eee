import unittest
from unittest import mock
from urllib.parse import parse_qs

from workflows.paper_search import paper_search

from openprogram.testing import scripted
from openprogram.tools import Response

FEED = """<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>{}</id><published>2025-01-02T00:00:00Z</published>
<title>Rest in
  bees</title><summary> Bees sleep. </summary></entry></feed>"""


class PaperSearchTest(unittest.TestCase):
    def setUp(self):
        self.sleep = self.enterContext(mock.patch("workflows.paper_search.workflow.time")).sleep
        self.enterContext(mock.patch("workflows.paper_search.workflow.time.monotonic", return_value=0))
        self.enterContext(mock.patch.dict("workflows.paper_search.workflow.last_request", clear=True))

    def test_pages_through_the_results_with_a_pause_between_requests(self):
        def answer(method, url):
            query = parse_qs(url)
            start = int(query.get("start", [0])[0])
            numbers = range(start, min(start + int(query["max_results"][0]), 230))
            entries = "".join(f"<entry><id>{n}</id><published>2025</published></entry>" for n in numbers)
            return Response(200, {}, f'<feed xmlns="atom"><totalResults>230</totalResults>{entries}</feed>')

        with scripted([["bee sleep"]], {"http_request": answer}):
            papers = paper_search("Do bees sleep?", limit=500)
        self.assertEqual([paper["url"] for paper in papers], [str(n) for n in range(230)])
        self.assertEqual([call.args[0] for call in self.sleep.call_args_list], [0, 3, 3])

    def search(self, status, text):
        with scripted([["bee sleep"]], {"http_request": Response(status, {}, text)}):
            return paper_search("Do bees sleep?")

    def test_reads_the_feed(self):
        [paper] = self.search(200, FEED.format("http://arxiv.org/abs/2501.1v1"))
        self.assertEqual((paper["title"], paper["summary"], paper["year"]), ("Rest in bees", "Bees sleep.", 2025))

    def test_a_failed_search_is_not_an_empty_one(self):
        for status, text in ((429, "Slow down"), (200, "<html/>"), (200, FEED.format("http://arxiv.org/api/errors#x"))):
            with self.subTest(text), self.assertRaises((ConnectionError, ValueError)):
                self.search(status, text)

    def test_describes_the_pdfs_in_a_folder(self):
        with scripted([], {"list_files": ["in/a.PDF", "in/b.txt"], "read_pages": ["Rest in bees\nThey sleep."]}):
            [paper] = paper_search("Do bees sleep?", folder="in")
        self.assertEqual((paper["title"], paper["path"]), ("Rest in bees", "in/a.PDF"))
