import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ORDER = ["kernels", "engine", "analysis", "export", "training", "bench", "cli"]


def folders_imported(path):
    depth = len(path.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not (node.level == 0 and node.module.startswith("codend")), path
            if node.level == depth:
                yield from (
                    [node.module.split(".")[0]] if node.module else [n.name for n in node.names]
                )
        elif isinstance(node, ast.Import):
            assert not any(name.name.startswith("codend") for name in node.names), path


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_from_those_before_it(folder):
    imported = {name for path in (ROOT / folder).rglob("*.py") for name in folders_imported(path)}
    assert imported <= set(ORDER[: ORDER.index(folder)])
    assert imported or folder == "kernels"


def modules_after(code):
    listing = subprocess.check_output(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True
    )
    return set(listing.split())


def test_help_loads_no_heavy_library():
    assert not modules_after("import codend.cli") & {"numpy", "pyarrow", "numba", "rich", "torch"}


def test_classifying_and_analysing_need_no_torch():
    code = "from codend.engine import *; from codend.analysis import *; Classifier(mode='fast')"
    assert not modules_after(code) & {"torch", "timm", "onnx", "sklearn", "ray"}
