"""The errors that a user can mend."""

from importlib.util import find_spec


class CodendError(Exception):
    """Something is wrong with the input or the machine. The message gives the cause and cure."""


class UnreadableImage(CodendError):
    """One image cannot be classified. In a run it becomes an error row."""


def require(extra: str, *modules: str) -> None:
    """Stop, naming the install command, unless an optional extra's modules are present."""
    for module in modules:
        if find_spec(module) is None:
            raise CodendError(
                f'this needs {module}: run pip install ".[{extra}]" in the codend folder'
            )
