"""Whole runs on instruments' files: every image is one row, however the work is divided."""

import logging
import shutil
import zipfile

import pytest
from archives import camera_name, jpeg, table, write_files
from containers import zip_of
from instruments import V1, V2, below, bin_files, cell, ecotaxa_files

from codend.engine import CodendError
from codend.engine.pipeline import local as pipeline
from codend.engine.pipeline import writer
from codend.engine.sources.containers.container import Zip
from codend.engine.sources.instruments.ecotaxa import EcoTaxaFolder
from codend.engine.sources.instruments.ifcb import Bin
from codend.engine.store import tables

EMPTY = "D20220523T000000_IFCB134"
CELLS = [cell(n) for n in range(5)]
IDS = {f"{name}_{n:05}" for name in (V1, V2) for n in range(1, 6)} | {f"o{n}" for n in range(9)}


@pytest.fixture
def archive(tmp_path):
    """A bin that is there twice, and three objects that are in both a folder and a zip."""
    files = below("a", bin_files(V1, CELLS) | bin_files(V2, CELLS) | bin_files(EMPTY, []))
    files |= below("copy", bin_files(V2, CELLS))
    files |= below("net", ecotaxa_files([f"o{n}" for n in range(6)]))
    root = write_files(tmp_path / "archive", files)
    with zipfile.ZipFile(root / "export.zip", "w") as export:
        for name, content in ecotaxa_files([f"o{n}" for n in range(3, 9)], first=3).items():
            export.writestr(name, content)
    return root


def check(run):
    assert table(run).keys() == IDS
    assert not table(run, "errors")
    repeats = [f"{V2}_{n:05}" for n in range(1, 6)] + ["o3", "o4", "o5"]
    assert sorted(id.split("#")[1] for id in table(run, "copies")) == repeats
    assert table(run, "samples").keys() == {V1, V2, EMPTY, "net1"}


def test_a_run_warns_of_bright_field_and_a_second_opens_nothing(
    go, archive, tmp_path, caplog, monkeypatch
):
    with caplog.at_level(logging.WARNING):
        go(archive / "a", tmp_path / "bins")
    assert caplog.text.count("bright-field") == 1
    summary = go(archive, tmp_path / "run")
    check(tmp_path / "run")
    assert (summary.wrong_field, summary.passed_over) == (10, 0)
    assert (summary.copies, summary.failed) == (8, 0)
    assert table(tmp_path / "run", "samples")[V2]["volume_ml"] == pytest.approx(4.5 / 240)
    for source in (Bin, Zip, EcoTaxaFolder):
        monkeypatch.setattr(source, "items", None)
    go(archive, tmp_path / "run")
    check(tmp_path / "run")


@pytest.mark.parametrize("shards", [[(0, 3), (1, 3), (2, 3)], [(1, 2), (2, 5), (3, 5), (0, 1)]])
def test_shards(go, archive, tmp_path, shards):
    for shard in shards:
        go(archive, tmp_path / "run", shard=shard)
    check(tmp_path / "run")


@pytest.mark.parametrize("saves", range(6))
def test_stopped_between_any_two_tables(go, archive, tmp_path, monkeypatch, saves):
    allowed, write = iter(range(saves)), tables.write_part

    def write_until_full(*arguments):
        if next(allowed, None) is None:
            raise OSError(28, "full")
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(tables, "write_part", write_until_full)
        patch.setattr(writer, "_BATCH_ROWS", 1)
        patch.setattr(tables, "PART_ROWS", 1)
        patch.setattr(pipeline, "Intake", lambda *a, of=pipeline.Intake: of(*a[:3], 7, a[4]))
        with pytest.raises(CodendError, match="cannot write"):
            go(archive, tmp_path / "run")
    # The copies are now met in the opposite order.
    sources = pipeline._Pipeline._sources
    monkeypatch.setattr(
        pipeline._Pipeline, "_sources", lambda *a, **k: reversed(list(sources(*a, **k)))
    )
    go(archive, tmp_path / "run")
    check(tmp_path / "run")


def test_later_inputs_keep_own_ids_and_are_retried_on_their_own(go, tmp_path):
    whole, run = bin_files(V2, CELLS), tmp_path / "run"
    first = write_files(tmp_path / "first", bin_files(V1, CELLS))
    second = write_files(tmp_path / "second", whole | {f"{V2}.roi": whole[f"{V2}.roi"][:-1]})
    shutil.copytree(first, second / "copy")
    go([first, second], run)
    errors = {f"2//{V2}_00005"}
    assert len(table(run, "copies")) == 5
    assert table(run, "errors").keys() == errors
    assert table(run, "samples")[V2]["volume_ml"] is None

    write_files(second, whole)
    go(first, run, retry_failed=True)
    assert table(run, "errors").keys() == errors
    assert table(run, "samples")[V2]["volume_ml"] is None
    go(second, run)
    assert table(run).keys() == {id for id in IDS if "IFCB" in id}
    assert not table(run, "errors")
    assert table(run, "samples")[V2]["volume_ml"] == pytest.approx(4.5 / 240)


def test_a_bin_named_by_one_of_its_files(go, archive, tmp_path):
    assert go(archive / "a" / f"{V2}.hdr", tmp_path / "run").images == 5
    with pytest.raises(CodendError, match="are one bin"):
        go(archive / "a" / f"{V2}.roi", tmp_path / "run")


def test_an_empty_bin_alone_is_a_result(go, tmp_path):
    go(write_files(tmp_path / "in", bin_files(EMPTY, [])), tmp_path / "run")
    assert list(table(tmp_path / "run", "samples")) == [EMPTY]


def test_a_bin_that_grows_has_one_sample_with_its_last_volume(go, tmp_path):
    for images in (2, 5):
        write_files(tmp_path / "in", bin_files(V2, CELLS[:images]) | bin_files(EMPTY, []))
        for shard in [(0, 1)] if images == 2 else [(0, 2), (1, 2)]:
            summary = go(tmp_path / "in", tmp_path / "run", shard=shard)
        samples = table(tmp_path / "run", "samples")
        assert (summary.images, samples.keys()) == (images, {V2, EMPTY})
        assert samples[V2]["volume_ml"] == pytest.approx(0.9 * images / 240)


@pytest.mark.parametrize("prefix", ["", "2//"])
def test_a_table_that_comes_after_its_images_doubles_nothing(go, tmp_path, prefix):
    files, run = ecotaxa_files([f"o{n}" for n in range(6)]), tmp_path / "run"
    inputs = [write_files(tmp_path / "bin", bin_files(EMPTY, []))] * bool(prefix) + [
        tmp_path / "in"
    ]
    early = {f"images/{n}.jpg": files[f"images/{n}.jpg"] for n in range(5)}
    early["stray.jpg"] = files["images/0.jpg"]
    for present in (early, files):
        write_files(tmp_path / "in", present)
        for shard in range(2):
            go(inputs, run, shard=(shard, 2))
    assert table(run).keys() == {prefix + name for name in early} | {"o5"}
    assert not table(run, "errors")


def test_a_zip_caught_in_mid_copy_doubles_no_object(go, tmp_path):
    whole = zip_of(ecotaxa_files([f"o{n}" for n in range(9)]))
    for content, retry in ((whole[: len(whole) // 2], False), (whole, False), (whole, True)):
        write_files(tmp_path / "in", {"export.zip": content})
        summary = go(tmp_path / "in", tmp_path / "run", retry_failed=retry)
    assert (summary.images, summary.failed) == (9, 0)


def test_a_png_that_comes_before_its_jpeg_stays_the_only_row(go, tmp_path):
    for suffix, count in ((".png", 6), (".jpeg", 8)):
        write_files(tmp_path / "in", {camera_name(n, 0, suffix): jpeg(n) for n in range(count)})
        for shard in range(2):
            go(tmp_path / "in", tmp_path / "run", shard=(shard, 2))
    names = [camera_name(n, 0, ".png" if n < 6 else ".jpeg") for n in range(8)]
    assert sorted(table(tmp_path / "run")) == names
