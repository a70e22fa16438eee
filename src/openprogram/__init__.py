"""OpenProgram."""
