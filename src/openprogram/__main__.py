"""`python -m openprogram`."""

import sys

from openprogram.cli import program

sys.exit(program())
