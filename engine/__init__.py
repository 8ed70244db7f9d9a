"""All that a run needs: bundles, archives, the pipeline, back ends and the run store."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bundle import Bundle, open_bundle
    from .classifier import Classifier
    from .errors import CodendError
    from .pipeline import classify
    from .preprocessing import Preprocessing
    from .store.run import Run, open_run
    from .store.summary import Summary

# These libraries report usage by default, and read their switch when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

__all__ = [
    "Bundle",
    "Classifier",
    "CodendError",
    "Preprocessing",
    "Run",
    "Summary",
    "classify",
    "open_bundle",
    "open_run",
]

_HOMES = {
    "Bundle": ".bundle",
    "Classifier": ".classifier",
    "CodendError": ".errors",
    "Preprocessing": ".preprocessing",
    "Run": ".store.run",
    "Summary": ".store.summary",
    "classify": ".pipeline",
    "open_bundle": ".bundle",
    "open_run": ".store.run",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: `--help` needs none of them, and a decoding worker needs no Arrow.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
