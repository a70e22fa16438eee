import unittest

from workflows.translate_files import translate_files

from openprogram.testing import scripted


class TranslateFilesTest(unittest.TestCase):
    def test_asks_again_when_code_is_lost_and_skips_its_own_output(self):
        written = {}
        tools = {"list_files": ["a.md", "de/a.md"], "read_file": "Run ```x```", "write_file": written.__setitem__}
        with scripted(["Starte x", "Starte ```x```"], tools) as model:
            self.assertEqual(translate_files("into German", "**/*.md", "de"), ["de/a.md"])
        self.assertEqual(written, {"de/a.md": "Starte ```x```\n"})
        self.assertIn("into German", model.prompts[0])
