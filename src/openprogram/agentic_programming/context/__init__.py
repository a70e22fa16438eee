"""Which run and which branch this code is in."""
