"""Runs that a released built-in model began go on with today's.

`built-in-1/` holds a run in each mode from the first release. `built-in-2/` holds a fast run with
embeddings from the second. All are over `version-1/archive`, and lack their copies of `reference/`.
"""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from archives import filled, jpeg, table

from codend.engine import classify, open_bundle

HERE = Path(__file__).parent


@pytest.mark.parametrize(("release", "mode"), [(1, "exact"), (1, "fast"), (2, "fast")])
def test_a_released_run_goes_on_and_says_which_stages_answered(
    release, mode, tmp_path, no_worker_processes
):
    bundle = open_bundle()
    archive = shutil.copytree(HERE / "version-1/archive", tmp_path / "archive")
    run = shutil.copytree(HERE / f"built-in-{release}" / mode, tmp_path / mode)
    shutil.copytree(bundle.path / "reference", run / "reference")
    for record in run.rglob("*.json"):
        record.write_text(record.read_text().replace("/stored/", f"{tmp_path}/"))
    before = filled(table(run))
    for number in range(6):
        (archive / f"new-{number}.jpeg").write_bytes(jpeg(100 + number))

    summary = classify(archive, run, mode=mode, embeddings=release == 2)

    after = filled(table(run))
    assert {id: after.pop(id) for id in before} == before and len(after) == 6
    old, new = (Counter(row["stage"] for row in rows.values()) for rows in (before, after))
    assert summary.stages == old + new
    today = {stage.name for stage in bundle.stages(mode)}
    assert new.keys() <= today and old.keys() & today <= {"exact"}
    assert (len(old) > 1) == (mode == "fast")
