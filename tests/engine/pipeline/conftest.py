from pathlib import Path

import pytest

from codend.engine import classify, open_bundle


@pytest.fixture(scope="module")
def go(no_worker_processes):
    """`classify` with the cheapest model that there is."""
    model = open_bundle(Path(__file__).parents[2] / "released/version-1/ensemble")
    return lambda *places, **options: classify(*places, model=model, cores=1, **options)
