import argparse
import zipfile

import numpy as np
import pytest
import torch
from networks import CLASSES, weights_of


def save_as_numpy_1(value, path):
    """`torch.save`, naming NumPy's modules as version 1 did."""
    torch.save(value, path)
    with zipfile.ZipFile(path) as old:
        files = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, data in files.items():
            pickled = name.endswith("data.pkl")
            new.writestr(name, data.replace(b"numpy._core", b"numpy.core") if pickled else data)


@pytest.fixture
def plankiformer(tmp_path):
    """Write a folder as Plankiformer does. Each stage and member has its own weights."""

    def write(name="model", members=1, stages=("tuned",), classes=CLASSES, **changes):
        folder = tmp_path / name
        folder.mkdir()
        np.save(folder / "classes.npy", np.array(classes))
        params = {"L": 96, "image_size": 32, "architecture": "test_resnet", "add_layer": "no"}
        params |= {"resize_images": 1, "lr": np.float64(1e-3), **changes}
        np.save(folder / "params.npy", argparse.Namespace(**params))
        for member in range(members):
            home = folder / "trained_models" / f"{member + 1:02}"
            home.mkdir(parents=True)
            for stage in stages:
                seed = member + 2 * (stage != "tuned")
                checkpoint = {
                    "model_state_dict": weights_of("test_resnet", seed),
                    "optimizer_state_dict": {"state": {}, "param_groups": [{"lr": 1e-3}]},
                    "f1": np.float64(0.9),
                    "acc": np.float32(0.95),
                }
                save_as_numpy_1(checkpoint, home / f"trained_model_{stage}.pth")
        return folder

    return write
