"""The morning report: one HTML page that holds its own pictures."""
