"""Runs and tables in; figures and reports out. Needs no model and no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .comparison import compare
    from .counting import count
    from .evaluation import evaluate
    from .exchange import convert
    from .report.page import write_report
    from .shift import measure_shift
    from .standings import side_by_side

__all__ = [
    "compare",
    "convert",
    "count",
    "evaluate",
    "measure_shift",
    "side_by_side",
    "write_report",
]

_HOMES = {
    "compare": ".comparison",
    "convert": ".exchange",
    "count": ".counting",
    "evaluate": ".evaluation",
    "measure_shift": ".shift",
    "side_by_side": ".standings",
    "write_report": ".report.page",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: `classify` needs the alarm, but not DuckDB, SciPy or matplotlib.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
