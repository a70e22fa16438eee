"""A run's life in a worker: starting, planning, revising, resuming and removing it. Every front calls these."""
