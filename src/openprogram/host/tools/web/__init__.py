"""HTTP for a run: only to what `--allow http` grants, checked at every hop and for the address connected to."""
