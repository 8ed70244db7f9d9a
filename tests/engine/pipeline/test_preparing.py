"""A worker takes images through each step in groups, which must not change what any image gets."""

import numpy as np
import pytest
from archives import encode, write_files

from codend.engine import Preprocessing
from codend.engine.images.measuring import measure
from codend.engine.images.synthetic import draw_organisms
from codend.engine.pipeline import preparing
from codend.engine.sources.locators import Locator


@pytest.mark.parametrize("group_bytes", [1, 30_000, 1 << 30])
def test_a_failure_in_any_step_leaves_the_other_images_as_they_are(
    group_bytes, tmp_path, monkeypatch
):
    images = draw_organisms(12)
    images[7] = np.ones((13, 17, 3), np.uint8)
    files = {f"{n}.jpeg": encode(image) for n, image in enumerate(images)}
    write_files(tmp_path, files | {"4.jpeg": b"not an image"})
    (tmp_path / "2.jpeg").unlink()
    paths, measure_sizes = [str(tmp_path / name) for name in files], preparing.measure_sizes

    def fail_on_one(image, is_bright):
        if image.shape == (13, 17, 3):
            raise MemoryError
        return measure_sizes(image, is_bright)

    monkeypatch.setattr(preparing, "measure_sizes", fail_on_one)
    monkeypatch.setattr(preparing, "_GROUP_BYTES", group_bytes)
    recipe, pixels = Preprocessing(size=16), np.zeros((15, 16, 16, 3), np.uint8)
    task = preparing.Task([tuple(Locator(path)) for path in paths], {}, first=3)
    prepared = preparing.prepare(task, recipe, pixels, lambda: None)

    codes = {position: error.code for position, error in prepared.failures.items()}
    assert codes == {2: "unreadable_file", 4: "not_an_image", 7: "crash"}
    good = [position for position in range(12) if position not in codes]
    assert np.flatnonzero(prepared.is_measured).tolist() == good
    expected = measure([paths[position] for position in good], recipe)
    np.testing.assert_array_equal(pixels[3:12], expected.pixels)
    for name in ("extents", "descriptors", "sizes"):
        np.testing.assert_array_equal(getattr(prepared, name)[good], getattr(expected, name))
