"""Reading, writing and querying tables. The recorded tools, in `tools/_tables.py`, load this on first use."""
