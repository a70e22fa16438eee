"""Which record answers which request. Nothing here does I/O."""
