import unittest

from workflows.take_notes import take_notes

from openprogram.testing import scripted


class TakeNotesTest(unittest.TestCase):
    def test_reads_every_part_of_every_file_in_order(self):
        files = {"long.md": "onetwo", "short.md": "six"}
        with scripted(lambda prompt: prompt[:3].upper(), {"read_file": files.get}) as model:
            notes = take_notes("Which numbers?", list(files), characters=3)
        self.assertEqual(notes, {"long.md": "ONE TWO", "short.md": "SIX"})
        self.assertTrue(all(prompt.endswith("Which numbers?") for prompt in model.prompts))
