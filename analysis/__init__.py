"""Runs and tables in; figures and reports out. Needs no model and no torch."""
