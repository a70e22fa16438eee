"""`python -m openprogram`."""

import sys

from openprogram.cli import main

sys.exit(main())
