import unittest

from workflows.research_synthesis import research_synthesis
from workflows.research_synthesis.helpers.quotes import page_of

from openprogram.testing import scripted

PAGES = ["Rest in bees", "Foragers sleep for 7.5 hours a night, an insigniﬁcant change in for-\nagers’ rest."]
QUOTE = "Foragers sleep for 7.5 hours a night"


class ResearchSynthesisTest(unittest.TestCase):
    def test_a_quotation_must_be_there_word_for_word(self):
        self.assertEqual(page_of("an insignificant change in foragers' rest", PAGES), 2)
        for quote in ("Foragers sleep for 75 hours", "5 hours a night, an", "significant change in foragers", "sleep"):
            self.assertIsNone(page_of(quote, PAGES), quote)

    def test_only_claims_that_pass_every_check_are_reported(self):
        findings = [
            {"quote": QUOTE, "claim": "Foragers sleep at night."},
            {"quote": QUOTE, "claim": "Foragers sleep 9 hours."},
            {"quote": QUOTE, "claim": "Queens sleep too."},
            {"quote": "Bees dream of flowers every night", "claim": "Bees dream."},
        ]
        answer = [{"findings": [1], "text": "Bees sleep."}, {"findings": [7], "text": "Wasps sleep."}]
        written = {}
        tools = {"read_pages": PAGES, "write_file": written.__setitem__}
        with scripted([findings, findings, "YES", "NO", answer, "YES"], tools):
            report = written[research_synthesis("Do bees sleep?", [{"title": "Rest", "path": "a.pdf"}], "out")]
        self.assertIn("Bees sleep. (a.pdf, p. 2)", report)
        self.assertIn(f'- Foragers sleep at night. "{QUOTE}" (a.pdf, p. 2)', report)
        self.assertIn("did not bear them out: 3.", report)
        for unsupported in ("9 hours", "Queens", "dream", "Wasps"):
            self.assertNotIn(unsupported, report)
