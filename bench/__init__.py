"""Throughput measurement, and the baselines that it is held against."""

from .benchmark import Benchmark, benchmark

__all__ = ["Benchmark", "benchmark"]
