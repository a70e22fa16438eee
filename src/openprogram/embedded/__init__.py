"""All that exists only because the built-in model is small. It is reached only through `core/plugin.py`."""
