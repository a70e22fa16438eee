"""The replies of the mock model that the manual's guides are followed with."""

from support.provider import call

INBOX = """
def workflow(folder="messages"):
    def is_damaged(path):
        return conditional("The message reports a damaged item.", read_file(path), lambda: True)

    paths = list_files(f"{folder}/*")
    return [path for path, damaged in zip(paths, for_each(paths, is_damaged)) if damaged]
"""

INVOICES = """
from pydantic import BaseModel


class Invoice(BaseModel):
    supplier: str
    date: str
    total: float


def workflow(folder="invoices", output="invoices.xlsx"):
    def row(path):
        invoice = extract(path, Invoice)
        return {"file": path, **invoice.model_dump()}

    rows = for_each(list_files(f"{folder}/*"), row)
    write_table(output, rows)
    return rows
"""

SORT = '    rows.sort(key=lambda row: -row["total"])\n'

SALES = """
def workflow(file="sales.csv"):
    sales = read_table(file)
    totals = query("SELECT Region, SUM(Amount) AS total FROM sales GROUP BY Region ORDER BY total DESC", sales=sales)
    return totals[0]["Region"]
"""

PLANS = {
    "largest total first": INVOICES.replace("    write_table", f"{SORT}    write_table"),
    "Which messages report": INBOX,
    "invoices.xlsx": INVOICES,
    "Which region": SALES,
}

ANSWERS = {
    "Acme Paper": '{"supplier": "Acme Paper", "date": "2025-03-03", "total": 120}',
    "Birch Couriers": '{"supplier": "Birch Couriers", "date": "2025-03-11", "total": 86.5}',
    "Cedar Cafe": '{"supplier": "Cedar Cafe", "date": "2025-03-18", "total": 50}',  # the guide corrects this
    "Delta Print": '{"supplier": "Delta Print", "date": "2025-04-02", "total": 240}',
    "Elm Tools": '{"supplier": "Elm Tools", "date": "2025-04-09", "total": 19}',
}

MIGRATED = {
    "shop/cart.py": "def total(cents):\n    return format_price(sum(cents))\n",
    "shop/receipt.py": 'def line(name, cents):\n    return f"{name}: {format_price(cents)}"\n',
}


def reply(request):
    if request.system.startswith("You are the Planner"):
        return next(f"```python{plan}```" for words, plan in PLANS.items() if words in request.transcript)
    if request.prompt.startswith("<document>"):
        return next(answer for words, answer in ANSWERS.items() if words in request.prompt)
    if "edit_file" in request.tools:
        return _migrate(request)
    if "refund" in request.tools:
        return "Order 7 is refunded." if request.results else call("refund", order="7")
    if request.prompt.startswith("Write a short summary"):
        return "Two messages are for returns, and three for sales."
    if request.prompt.startswith("Write a short reply"):
        return "Thank you for writing."
    is_damaged = "cracked" in request.prompt or "in pieces" in request.prompt
    if "Which team" in request.prompt:
        return "returns" if is_damaged else "sales"
    return "YES" if is_damaged else "NO"


def _migrate(request):
    path = next(path for path in MIGRATED if f"In {path}" in request.transcript)
    if not request.results:
        return call("read_file", path=path)
    if len(request.results) == 1:
        new = f"from shop.prices import format_price\n\n\n{MIGRATED[path]}"
        return call("edit_file", path=path, old=request.results[0], new=new)
    return "It now calls format_price."
