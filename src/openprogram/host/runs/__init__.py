"""A run's life: start, resume, rerun, amend and remove; planning; and the in-process Runtime."""
