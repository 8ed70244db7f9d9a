"""Numbers in messages."""


def many(number: int, noun: str) -> str:
    """Such as "1 day" and "2,400 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
