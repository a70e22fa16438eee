"""Programs that run inside a worker, where a package's own code can do no harm."""
