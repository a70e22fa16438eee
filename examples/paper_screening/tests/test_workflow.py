import unittest

from workflows.paper_screening import paper_screening

from openprogram.testing import scripted

PAPERS = [
    {"question": "Do bees sleep?", "title": title, "summary": "A study."} for title in ("Hives", "Comets", "Naps")
]


class PaperScreeningTest(unittest.TestCase):
    def test_keeps_the_papers_on_the_subject_that_meet_the_criteria(self):
        with scripted(lambda prompt: "NO" if "Comets" in prompt or ("Naps" in prompt and "field" in prompt) else "YES"):
            self.assertEqual(paper_screening(PAPERS), [PAPERS[0], PAPERS[2]])
            self.assertEqual(paper_screening(PAPERS, "It is a field study"), [PAPERS[0]])
