"""The confined process that runs workflow code, and the pipe between it and the host."""
