"""All that exists only because the built-in model is small. Only `core/plugin.py` imports it."""
