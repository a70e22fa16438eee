"""What the worker and the host share: the protocol, values, grants and settings."""
