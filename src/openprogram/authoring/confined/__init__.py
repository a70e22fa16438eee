"""Programs that run inside a worker, and so import nothing of the host."""
