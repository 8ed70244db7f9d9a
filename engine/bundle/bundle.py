"""A bundle is a model that is ready to run: a folder whose files are checked against a manifest.

manifest.json          see `Manifest`
<graph>.onnx           `images` uint8 (N, size, size, 3) and `views` int64 (V,)
                       to `log_scores` float32 (N, V, classes)
<member>.safetensors   the weights, read by the member's graph and by torch alike
<member>.network.onnx  only for a plain ONNX model: its own graph, from which to export it again
check.npz              drawn `images`, and the original's log-scores under each member's name
heads.npz              only with a `Strategy`; see `strategy_heads.py`. An SVM has no graph
refit.npz              only with a `Refit`; see `refitted.py`
reference/             optional; see `reference.py`, and `taxonomy.py` for its taxonomy.csv
"""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import CodendError
from ..files import read_json, write_json
from .embedding import WIDTH, NoEmbeddings
from .manifest import FORMAT, VERSION, Manifest, Refit, Stage

BUILT_IN = {
    name: Path(__file__).parents[1] / name
    for name in ("zoolake", "general", "northsea", "shadowgraph")
}
DEFAULT_MODEL = BUILT_IN["zoolake"]
HEADS = "heads.npz"
NETWORK_FILES = (".onnx", ".safetensors", "check.npz")


@dataclass(frozen=True)
class Bundle:
    """If a bundle `embeds`, its graphs are loaded to give embeddings too: see `embedding.py`."""

    path: Path
    manifest: Manifest
    embeds: bool = False

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.manifest.refit or self.manifest).classes

    @property
    def unrefitted(self) -> "Bundle":
        """Return the bundle without its refitted head, so that the networks themselves answer."""
        return replace(self, manifest=replace(self.manifest, refit=None))

    @property
    def backbone(self) -> "Bundle":
        """Return the bundle as a back end sees it: see `Manifest.backbone`."""
        return replace(self, manifest=self.unrefitted.manifest.backbone)

    @property
    def outputs(self) -> int:
        """Return how many numbers one pass gives."""
        return len(self.classes) + (WIDTH if self.embeds else 0)

    def refuse_refitted(self, what: str) -> None:
        if self.manifest.is_general:
            raise CodendError(
                f"{what} is not for {self.manifest.name}, which runs on the general network and "
                "is ready in both modes as it is"
            )
        if self.manifest.refit:
            raise CodendError(
                f"{what} would lose what {self.manifest.name} learnt in its refit: "
                "give the bundle that it was refitted from"
            )

    def refuse_heads(self, what: str) -> None:
        self.refuse_refitted(what)
        if strategy := self.manifest.strategy:
            raise CodendError(
                f"{what} is for ordinary flat networks, and {self.manifest.name} is a {strategy} "
                "with heads: train one without --strategy, --backbone or --svm"
            )

    def file(self, name: str) -> Path:
        """Return the path of a file. A network's files may lie in the bundle beside this one."""
        shared = self.manifest.networks_from
        if shared and name.endswith(NETWORK_FILES):
            return self.path.resolve().with_name(shared) / name
        return self.path / name

    def graph(self, name: str, variant: str | None = None) -> Path:
        return self.file(f"{name}.{variant}.onnx" if variant else f"{name}.onnx")

    def weights(self, name: str) -> Path:
        return self.file(f"{name}.safetensors")

    def digest(self, file: Path) -> str:
        """Return a file's SHA-256. A bundle that is being made may not list the file yet."""
        return self.manifest.files.get(file.name) or _file_digest(file)

    def check(self) -> dict[str, np.ndarray]:
        """Return the synthetic test images, and the outputs that a back end must reproduce."""
        with np.load(self.file("check.npz")) as arrays:
            return dict(arrays)

    def stages(self, mode: str) -> tuple[Stage, ...]:
        refit = self.manifest.refit
        if refit and mode != refit.mode and not self.manifest.is_general:
            raise CodendError(
                f"{self.path} was refitted in {refit.mode} mode, and runs only in that: "
                f"give --mode {refit.mode}"
            )
        if mode == "exact":
            return (self.manifest.exact,)
        if self.manifest.strategy:
            self.unrefitted.refuse_heads("fast mode")
        if self.manifest.fast is None:
            raise CodendError(
                f"{self.path} is not calibrated for fast mode: "
                f"run codend export {self.path} --calibrate-on IMAGES -o NEW_BUNDLE, "
                "with some 900 images or a lower --agreement"
            )
        return self.manifest.fast.stages

    def fingerprint(self, mode: str) -> str:
        """Return a hash of everything that changes an answer in this mode."""
        manifest, stages = self.manifest, self.stages(mode)
        networks = {graph.split(".")[0] for stage in stages for graph in stage.passes}
        # A graph follows from its weights and the manifest, but its bytes vary with the exporter.
        files = [f"{name}.safetensors" for name in networks]
        files += [f"{g}.onnx" for stage in stages for g in stage.passes if g not in networks]
        facts = {
            "weights": {name: manifest.files[name] for name in files},
            "members": [asdict(member) for member in manifest.members],
            "classes": manifest.classes,
            "preprocessing": _changed_preprocessing(manifest),
            "views": [asdict(view) for view in manifest.views],
            "mean": manifest.mean,
            "precision": manifest.precision,
            "stages": list(map(_stage_facts, stages)),
        }
        if manifest.strategy:
            facts["heads"] = manifest.files[HEADS], asdict(manifest.strategy)
        return refitted_fingerprint(_digest(facts), manifest.refit)

    def embedding_space(self, mode: str) -> str:
        """Return a hash of all that changes an embedding. Only equal spaces can be compared.

        The general network gives nearly the same in every view, so its modes share a space.
        """
        manifest = self.manifest
        if manifest.is_svm:
            raise NoEmbeddings("an SVM")
        first = manifest.exact if manifest.is_general else self.stages(mode)[0]
        passes = {
            network: (manifest.files[f"{network}.safetensors"], sorted(views))
            for graph, views in first.passes.items()
            for network in graph.split(".")[:1]
        }
        views = list(map(asdict, manifest.views))
        return _digest([passes, _changed_preprocessing(manifest), views])[:16]

    def continues(self, fingerprint: str, mode: str) -> bool:
        """Return whether this bundle may add rows to a run that was begun with that fingerprint.

        A fast mode may take over from an earlier fast mode of the same ensemble, because it
        promises as much and gives its stages other names.
        """
        fast = self.manifest.fast
        earlier = fast.replaces if fast and mode == "fast" else ()
        earlier = [refitted_fingerprint(one, self.manifest.refit) for one in earlier]
        return fingerprint == self.fingerprint(mode) or fingerprint in earlier


def refitted_fingerprint(networks: str, refit: Refit | None) -> str:
    """Return the fingerprint of a refitted bundle, given that of its `networks` alone."""
    return _digest([networks, refit.digest, refit.classes]) if refit else networks


def _stage_facts(stage: Stage) -> dict[str, object]:
    """Return a stage's fields. Equal weights are left out, as in stored runs' fingerprints."""
    return {key: value for key, value in asdict(stage).items() if key != "weights" or value}


def _changed_preprocessing(manifest: Manifest) -> dict[str, object]:
    """Return the preprocessing less its defaults, so that a new option keeps old fingerprints."""
    defaults = asdict(type(manifest.preprocessing)())
    return {k: v for k, v in asdict(manifest.preprocessing).items() if v != defaults[k]}


def open_bundle(path: str | Path | Bundle | None = None) -> Bundle:
    """Open and verify a bundle, by its folder or its built-in name. The default is `zoolake`."""
    if isinstance(path, Bundle):
        return path
    path = find_bundle(path)
    stored = read_json(path / "manifest.json") if (path / "manifest.json").is_file() else None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise CodendError(
            f"{path} is not a bundle: codend export makes one from checkpoints. "
            f"The built-in models are {', '.join(BUILT_IN)}"
        )
    if stored.get("version") not in range(1, VERSION + 1):
        raise CodendError(f"{path} has format version {stored.get('version')}: upgrade codend")
    cure = "copy or export the bundle again"
    if stored.pop("sha256", None) != _digest(stored):
        raise CodendError(f"{path} is damaged: manifest.json was changed; {cure}")
    bundle = Bundle(path, Manifest.from_json(stored))
    for name, digest in bundle.manifest.files.items():
        if not bundle.file(name).is_file():
            raise CodendError(f"{path} is damaged: {name} is missing; {cure}")
        if _file_digest(bundle.file(name)) != digest:
            raise CodendError(f"{path} is damaged: {name} was changed; {cure}")
    return bundle


def find_bundle(path: str | Path | None) -> Path:
    """Return the folder that a model's name stands for. A user's own bundle of that name wins."""
    if path is None:
        return DEFAULT_MODEL
    is_own = Path(path, "manifest.json").is_file()
    return Path(path) if is_own else BUILT_IN.get(str(path).lower(), Path(path))


def copy_networks(bundle: Bundle, folder: Path) -> Manifest:
    """Copy a bundle without its reference and refitted head, and return the copy's manifest."""
    for name in bundle.manifest.files:
        if not name.startswith(("reference/", "refit.")):
            shutil.copyfile(bundle.file(name), folder / name)
    return replace(bundle.manifest, refit=None, networks_from=None)


def draft(path: Path, manifest: Manifest) -> Bundle:
    """Return a bundle that is still being made. Only files that it did not list yet are hashed."""
    names = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
    names = [name for name in names if name != "manifest.json" and not name.endswith(".md")]
    files = {name: manifest.files.get(name) or _file_digest(path / name) for name in names}
    if manifest.networks_from:
        shared = open_bundle(path.resolve().with_name(manifest.networks_from)).manifest.files
        files |= {name: shared[name] for name in shared if name.endswith(NETWORK_FILES)}
    return Bundle(path, replace(manifest, files=dict(sorted(files.items()))))


def seal(path: Path, manifest: Manifest) -> Bundle:
    """Write the manifest with a new hash of every file. Markdown notes may still be edited."""
    bundle = draft(path, replace(manifest, files={}))
    stored = bundle.manifest.to_json()
    write_json(path / "manifest.json", {**stored, "sha256": _digest(stored)})
    return bundle


def _digest(stored: object) -> str:
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
