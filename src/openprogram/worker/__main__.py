"""The worker's start. Its imports make no garbage, so collecting during them would only delay the first call."""

import gc

gc.disable()
from openprogram.worker.main import main  # noqa: E402

gc.freeze()
gc.enable()
main()
