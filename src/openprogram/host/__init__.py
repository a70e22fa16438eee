"""The host: it takes a run from start to end, and answers its calls from the journal or live."""
