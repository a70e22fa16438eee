"""`skill`: a file in the Agent Skills format, whose commands work."""

import re
import shlex
from pathlib import Path

from support.documents import pdf
from support.provider import MockProvider

from openprogram.planner.conversation import instructions

JOB = """
def workflow():
    rows = for_each(list_files("invoices/*"), lambda path: {"file": path, "total": float(llm(read_file(path)))})
    write_table("out.csv", rows)
"""


def test_it_has_the_format_and_the_planners_rules_and_keeps_an_edit(cli):
    path = Path("skills/openprogram/SKILL.md")
    assert [cli("skill", "skills").stdout for _ in range(2)] == [f"{path}\n"] * 2
    _, head, body = path.read_text().split("---\n", 2)
    fields = dict(line.split(": ") for line in head.splitlines())  # so no value needs YAML's quotes
    assert (fields["name"], len(fields["description"]) <= 1024) == ("openprogram", True)
    assert [line for line in instructions().splitlines()[2:] if line not in body] == []
    assert "You are the Planner" not in body and len(body.splitlines()) < 500
    path.write_text(edited := path.read_text() + "Always use Swiss francs.")
    assert (cli("skill", "skills").returncode, path.read_text()) == (2, edited)
    assert "cannot be written" in cli("skill", path).stderr


def test_its_steps_work_as_written(cli):
    cli("skill", cli.scratch)
    commands = re.findall(r"```sh\n +openprogram (.*)", (cli.scratch / "openprogram/SKILL.md").read_text())
    Path("job.py").write_text(JOB)
    Path("invoices").mkdir()
    for number, name in enumerate(["a.pdf", "b", "c", "d"]):
        Path("invoices", name).write_bytes(pdf(str(number)))
    with MockProvider(lambda request: request.prompt) as mock:
        assert [cli(*shlex.split(command), env=mock.env).returncode for command in commands] == [3, 0, 0, 0, 0]
    assert ("a.pdf,41.5" in Path("out.csv").read_text(), len(mock.prompts)) == (True, 4)
