"""Where images come from. A new kind is a file here and a line in `walk.py`'s table."""
