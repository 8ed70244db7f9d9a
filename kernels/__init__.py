"""Compiled functions from arrays to arrays. No I/O."""

from .columns import DESCRIPTORS
from .descriptors import describe
from .distances import kullback_leibler, wasserstein
from .histogram import hellinger, histogram

__all__ = ["DESCRIPTORS", "describe", "hellinger", "histogram", "kullback_leibler", "wasserstein"]
