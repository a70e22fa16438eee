"""A call's identity, and its way to the host."""
