import unittest
from unittest import mock

from workflows.briefing import workflow

from openprogram.testing import scripted


@mock.patch.object(workflow, "take_notes", return_value={"a.md": "It moved to May."})
@mock.patch.object(workflow, "relevant_files")
class BriefingTest(unittest.TestCase):
    def test_answers_from_the_notes_and_names_their_files(self, relevant_files, take_notes):
        relevant_files.return_value = ["a.md"]
        with scripted(["In May."]) as model:
            result = workflow.briefing("When is the launch?", "*.md")
        self.assertEqual(result, "In May.\n\nSources:\n- a.md: It moved to May.")
        self.assertIn("It moved to May.", model.prompts[0])
        take_notes.assert_called_once_with("When is the launch?", ["a.md"])

    def test_invents_no_answer_without_sources(self, relevant_files, take_notes):
        relevant_files.return_value = []
        with scripted([]):
            self.assertIn("No file", workflow.briefing("When is the launch?"))
