"""Bookkeeping that may outgrow memory."""

import sqlite3


def scratch_database(schema: str) -> sqlite3.Connection:
    """A private database that spills past 16 MB to a temporary file with no name."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; {schema}")
    return database
