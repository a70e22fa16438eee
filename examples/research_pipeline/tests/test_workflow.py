import unittest
from unittest import mock

from workflows.research_pipeline import workflow

from openprogram.testing import scripted

PAPERS = [{"title": "Hives"}, {"title": "Comets"}]


@mock.patch.object(workflow, "paper_search", return_value=PAPERS)
@mock.patch.object(workflow, "paper_screening", return_value=PAPERS[:1])
@mock.patch.object(workflow, "research_synthesis", return_value="out/report.md")
class ResearchPipelineTest(unittest.TestCase):
    def test_reports_on_the_selected_papers_and_names_the_rest(self, research_synthesis, *_):
        with scripted([]):
            result = workflow.research_pipeline("Do bees sleep?", "out")
        self.assertEqual(result, "Wrote out/report.md from 1 of 2 papers.\nScreened out: Comets")
        research_synthesis.assert_called_once_with("Do bees sleep?", PAPERS[:1], "out")
