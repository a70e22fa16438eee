import pytest
from support.invoices import Invoices


@pytest.fixture
def job(workspace, tmp_path):
    """Three invoices. The right total of b is 25."""
    with Invoices(tmp_path / "job.py") as invoices:
        invoices.write(a="Acme 10", b="Birch 20 25", c="Cedar 30")
        yield invoices
