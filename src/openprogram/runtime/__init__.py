"""The host: it answers calls from the journal or live, within the run's budgets and permissions."""
