"""Keeps secrets on the machine: which files hold credentials, and how a secret in a text is masked and put back."""
