"""What the other parts of the host share: the run, its limits, its events and its models."""
