"""A small job on files that read "supplier total". The model gives their first two words."""

import json
from pathlib import Path

from support.planning import Planning

import openprogram


def program(prompt="Read", fields="supplier: str\n    total: float", items="list_files('in/*')", end="return rows"):
    return f"""
from pydantic import BaseModel

class Invoice(BaseModel):
    {fields}

def workflow():
    def row(path):
        invoice = llm("{prompt}: " + read_file(path), output=Invoice)
        return {{"file": path, **invoice.model_dump(), "double": 2 * getattr(invoice, "total", 0)}}

    rows = for_each({items}, row)
    {end}
"""


def read_invoice(prompt):
    """A prompt that says "Carefully" gets the last number, and any other the first."""
    instruction, _, text = prompt.splitlines()[0].partition(": ")
    supplier, *numbers = text.split()
    total = float(numbers[-1 if "Carefully" in instruction else 0])
    return json.dumps({"supplier": supplier, "total": total, "currency": "EUR"})


class Invoices(Planning):
    def __init__(self, draft):
        super().__init__(work=read_invoice)
        self.draft = draft

    def write(self, **texts):
        Path("in").mkdir(exist_ok=True)
        for name, text in texts.items():
            Path("in", name).write_text(text)

    def run(self, code=None, **options):
        self.draft.write_text(code or program())
        return openprogram.run(self.draft, **{"run_id": "r", **options})

    def follow_up(self, code, instruction="Change it", **options):
        return self.amend(instruction, f"```python\n{code}```", **options)


def totals(run):
    assert run.status == "completed", run.error
    return {Path(row["file"]).name: row["total"] for row in run.result}
