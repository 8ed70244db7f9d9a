"""Learning from a run's checked labels, with no image read: `codend refit`."""
