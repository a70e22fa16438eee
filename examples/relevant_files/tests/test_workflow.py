import unittest

from workflows.relevant_files import relevant_files

from openprogram.testing import scripted

FILES = {"a.md": "The launch moved to May.", "b.md": "Lunch was soup."}
TOOLS = {"list_files": list(FILES), "read_file": FILES.get}


class RelevantFilesTest(unittest.TestCase):
    def test_keeps_the_files_judged_relevant(self):
        with scripted(lambda prompt: "YES" if "May" in prompt else "NO", TOOLS) as model:
            self.assertEqual(relevant_files("When is the launch?"), ["a.md"])
        self.assertTrue(all("When is the launch?" in prompt for prompt in model.prompts))

    def test_a_pattern_that_matches_nothing_is_an_error(self):
        with scripted([], {"list_files": []}), self.assertRaisesRegex(FileNotFoundError, "pdf"):
            relevant_files("When is the launch?", "*.pdf")
