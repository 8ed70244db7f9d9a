import pytest
from networks import write_plankiformer


@pytest.fixture
def plankiformer(tmp_path):
    return lambda name="model", **options: write_plankiformer(tmp_path / name, **options)
