"""A bundle is calibrated for fast mode on the user's images, which need no labels."""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from ...engine.backends.contract import INT8_SUFFIX, Backend
from ...engine.backends.int8 import open_with_int8
from ...engine.bundle.bundle import Bundle
from ...engine.bundle.manifest import FastMode, Manifest, Member
from ...engine.errors import CodendError, UnreadableImage
from ...engine.images.decoding import read_image
from ...engine.images.measuring import pixels_of
from ...engine.images.perturbations import PERTURBATIONS
from ...engine.inference.agreement import Agreement
from ...engine.labels.labelled_images import LabelledImage
from ...engine.pipeline.streams import batched, map_ahead
from ...engine.settings import Settings
from ...engine.sources.subset import sample_images
from ..reference_images import ReferenceImages
from .candidates import (
    Outcomes,
    Pass,
    Record,
    from_every_view,
    interleave,
    make_candidates,
    outcomes_of,
)
from .int8 import quantise
from .stage_selection import Selection, by_class, choose, images_needed
from .student import Student, add_students, input_hash

log = logging.getLogger(__name__)

# Calibration takes the images whose hash with this salt is lowest, so `distil` holds them out.
CALIBRATION_SALT = b"calibration"

_RANGE_IMAGES = 128
# At most so many images shape the stages, so that all the others can test them.
_FIT_IMAGES = 500
_MOST_INT8_PASSES = 12


@dataclass(frozen=True)
class CalibrationImages:
    """Fast mode is calibrated on all `preferred` images, and on `spare` ones if they are too few.

    If the user named the images for fast mode, they are `required`, and too few are an error.
    """

    preferred: list[Path]
    spare: list[LabelledImage] = field(default_factory=list)
    required: bool = False
    scratch: TemporaryDirectory[str] | None = None  # This holds images taken from containers.

    @classmethod
    def of_reference(cls, images: ReferenceImages) -> "CalibrationImages":
        preferred = [image.path for image in images.held_out]
        return cls(preferred=preferred, spare=images.training, scratch=images.scratch)

    @classmethod
    def of_archive(cls, archive: Path, count: int) -> "CalibrationImages":
        """Take a random sample of anything that `classify` reads."""
        log.info("Choosing up to %s images from %s", f"{count:,}", archive)
        scratch = TemporaryDirectory(prefix="codend-")
        paths = []
        for id, content in sample_images(archive, count, salt=CALIBRATION_SALT).items():
            try:
                pixels = pixels_of(content)
            except UnreadableImage as error:
                log.warning("Left out %s: %s", id, error)
                continue
            if isinstance(content, str):
                paths.append(Path(content))
            else:  # Calibration reads each image many times, by its path.
                paths.append(Path(scratch.name, f"{len(paths)}.png"))
                Image.fromarray(pixels).save(paths[-1], compress_level=1)
        return cls(preferred=paths, required=True, scratch=scratch)


@dataclass(frozen=True)
class Calibration:
    """This says what fast mode is calibrated on, what it must promise, and what it may use."""

    images: CalibrationImages
    agreement: float = 0.995
    int8: bool = False
    students: Sequence[Student] = ()


def check_agreement(agreement: float) -> None:
    if not 0.5 <= agreement <= 0.9999:
        raise CodendError("the agreement must be between 0.5 and 0.9999")


def fewest_images(agreement: float) -> int:
    """Return how many images calibration needs. A third fit the stages, and the rest test them."""
    return images_needed(agreement) * 3 // 2 + 1


def calibrate(bundle: Bundle, plan: Calibration, earlier: Bundle | None = None) -> Manifest:
    """Write the cheaper graphs into the bundle's folder, and return the manifest to seal.

    With too few images to prove the agreement, the bundle is left with exact mode alone.
    `earlier` is the bundle that this one is exported from, if exact mode is the same in both.
    """
    images, agreement, int8, students = plan.images, plan.agreement, plan.int8, plan.students
    draft = FastMode(
        stages=(),
        agreement=agreement,
        students=add_students(bundle, students),
        replaces=_replaced(earlier, agreement),
    )
    seen = {digest for student in students for digest in student.seen}
    paths, borrowed = _choose_paths(bundle, images, seen, agreement)
    needed = fewest_images(agreement)
    if len(paths) < needed:
        problem = (
            f"Fast mode needs {needed:,} different images to prove {agreement:.1%} agreement, and "
            f"has {len(paths):,}{' that the student never saw' if students else ''}: "
            "give more, or a lower --agreement"
        )
        if int8 or students or images.required:
            raise CodendError(problem)
        log.warning("%s. This bundle runs in exact mode only", problem)
        return bundle.manifest
    if borrowed:
        log.warning(
            "%d of the calibration images may have trained the model, which makes them easier: "
            "watch the audit, or export with --calibrate-on and images from the archive",
            borrowed,
        )
    log.info("Calibrating fast mode on %d images", len(paths))
    # The torch back end builds the students from the manifest, during calibration too.
    bundle = Bundle(bundle.path, replace(bundle.manifest, fast=draft))
    if int8:
        _write_int8(bundle, paths[: min(_RANGE_IMAGES, len(paths) // 3)], earlier)
    fast = _search(bundle, draft, paths, INT8_SUFFIX if int8 else "")
    students_used = _delete_unused(bundle, fast, int8)
    return replace(bundle.manifest, fast=fast and replace(fast, students=students_used))


def _replaced(earlier: Bundle | None, agreement: float) -> tuple[str, ...]:
    """Return the earlier fast modes whose runs may continue. A run's promise is never lowered."""
    fast = earlier.manifest.fast if earlier else None
    if earlier is None or fast is None or agreement < fast.agreement:
        return ()
    return (*fast.replaces, earlier.fingerprint("fast"))


def _choose_paths(
    bundle: Bundle, images: CalibrationImages, seen: set[int], agreement: float
) -> tuple[list[Path], int]:
    """Return the images to calibrate on, and how many of them may have trained the model."""

    def usable(paths: Iterable[Path]) -> Iterator[Path]:
        for path in paths:
            with suppress(UnreadableImage):  # It has been reported already.
                digest = input_hash(bundle.manifest.preprocessing.apply(read_image(path)))
                if digest not in seen:
                    seen.add(digest)  # A duplicate is no further evidence.
                    yield path

    paths = list(usable(images.preferred))
    wanted = max(4 * images_needed(agreement) - len(paths), 0)
    others = list(islice(usable(image.path for image in images.spare), wanted))
    # The preferred images come last, so that they are used for the test.
    return others + paths, sum(image.label is not None for image in images.spare[: len(others)])


def _write_int8(bundle: Bundle, paths: list[Path], earlier: Bundle | None) -> None:
    """Write an int8 graph of each network. Quantising is slow, so an earlier graph is reused."""
    ranges = np.stack(list(model_inputs(bundle, paths)))
    for network in bundle.manifest.networks:
        name, graph = network.name, network.name + INT8_SUFFIX
        if (
            earlier
            and network in earlier.manifest.networks
            and earlier.graph(graph).is_file()
            and earlier.digest(earlier.weights(name)) == bundle.digest(bundle.weights(name))
        ):
            shutil.copyfile(earlier.graph(graph), bundle.graph(graph))
        else:
            quantise(bundle.graph(name), bundle.graph(graph), ranges)


def _pools(manifest: Manifest, students: list[str], suffix: str) -> dict[str, list[Pass]]:
    """Return the passes that may be combined. Each student makes one, in the first pool."""
    members, views = [member.name for member in manifest.members], len(manifest.views)
    first = interleave(students, views)[: len(students)]
    if not suffix:
        return {"members": first + interleave(members, views)}
    int8 = interleave([name + suffix for name in members], views)[:_MOST_INT8_PASSES]
    return {"int8": first + int8, "members": interleave(members, views)}


def _search(bundle: Bundle, draft: FastMode, paths: list[Path], suffix: str) -> FastMode | None:
    """Choose and test the stages. `suffix` turns a network's name into its cheapest graph's."""
    manifest, cut = bundle.manifest, min(len(paths) // 3, _FIT_IMAGES)
    names = [network.name for network in manifest.networks]
    graphs = list(dict.fromkeys([*(name + suffix for name in names), *names]))
    with closing(open_with_int8(bundle, graphs, Settings())) as backend:

        def record(inputs: Iterator[np.ndarray]) -> Record:
            return record_passes(backend, graphs, inputs, len(manifest.views))

        seconds = time_passes(backend, graphs, bundle)
        fitting = record(model_inputs(bundle, paths[:cut]))
        passes = record(model_inputs(bundle, paths[cut:]))
        altered = {
            name: record(model_inputs(bundle, paths[:cut], change))
            for name, change in PERTURBATIONS.items()
        }
    students = sorted((one.name + suffix for one in draft.students), key=seconds.__getitem__)
    exact = interleave(names[: len(manifest.members)], len(manifest.views))
    steadied = from_every_view(fitting)
    candidates = make_candidates(_pools(manifest, students, suffix), exact, steadied, seconds)

    def outcomes(passes: Record) -> Outcomes:
        return outcomes_of(candidates, passes, manifest.mean)

    fit, shifted = outcomes(steadied), {name: outcomes(one) for name, one in altered.items()}
    # A GPU runs each int8 graph's float twin, so the promise must hold for those too.
    test = outcomes(passes)
    twins = outcomes({graph: passes[graph.removesuffix(INT8_SUFFIX)] for graph in graphs})
    chosen = choose(
        Selection.fit(candidates, fit, seconds),
        fit=fit,
        shifted=list(shifted.values()),
        tests=[test, twins],
        agreement=draft.agreement,
    )
    if chosen is None:
        log.warning("No setting keeps %.1f%% agreement: exact mode only", 100 * draft.agreement)
        return None
    selection, error_cost = chosen

    def figures(found: Outcomes) -> dict[str, object]:
        agrees = selection.agrees(found, error_cost)
        measured = Agreement.of(int(agrees.sum()), len(agrees))
        return {**asdict(measured), "cost": selection.cost(found, error_cost)}

    classes = by_class(selection.agrees(test, error_cost), test.labels[-1])
    evidence = {
        "caution": error_cost,  # This is the stored name.
        "fit": figures(outcomes(fitting)),
        "test": figures(test),
        "twins": figures(twins),
        "shifted": {name: figures(found) for name, found in shifted.items()},
        "classes": {bundle.classes[n]: [one.agreed, one.images] for n, one in classes.items()},
    }
    # A run that an earlier fast mode began must still say which stages answered its rows.
    version = f".v{len(draft.replaces) + 1}" if draft.replaces else ""
    return replace(draft, stages=selection.stages(error_cost, version), evidence=evidence)


def _delete_unused(bundle: Bundle, fast: FastMode | None, int8: bool) -> tuple[Member, ...]:
    """Delete the students and int8 graphs that no stage runs, and return the other students."""
    used = {graph for stage in fast.stages for graph in stage.passes} if fast else set()
    for path in bundle.path.glob(f"*{INT8_SUFFIX}.onnx"):
        if path.stem not in used:
            path.unlink()
    if int8 and not any(graph.endswith(INT8_SUFFIX) for graph in used):
        log.warning("int8 saves no time here, and is left out")
    kept = []
    for student in bundle.manifest.networks[len(bundle.manifest.members) :]:
        if {student.name, student.name + INT8_SUFFIX} & used:
            kept.append(student)
            continue
        name = student.architecture.name
        log.warning("The student (%s) saves no time here, and is left out", name)
        for path in bundle.path.glob(f"{student.name}.*"):
            path.unlink()
    return tuple(kept)


def model_inputs(
    bundle: Bundle, paths: Sequence[Path], perturb: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Iterator[np.ndarray]:
    return (bundle.manifest.preprocessing.apply(perturb(read_image(path))) for path in paths)


def record_passes(
    backend: Backend, graphs: Sequence[str], inputs: Iterator[np.ndarray], views: int
) -> Record:
    def score(batch: list[np.ndarray]) -> list[np.ndarray]:
        return [backend.run(graph, np.stack(batch), range(views)) for graph in graphs]

    batches = batched(inputs, backend.batch_size)
    scored = zip(*map_ahead(score, batches, backend.lanes, 2 * backend.lanes), strict=True)
    return dict(zip(graphs, map(np.concatenate, scored), strict=True))


def time_passes(backend: Backend, graphs: Sequence[str], bundle: Bundle) -> dict[str, float]:
    """Return each graph's seconds for a batch. Noise only adds time, so the best of five counts."""
    drawn = bundle.check()["images"]
    batch = drawn[np.arange(backend.batch_size * len(bundle.manifest.views)) % len(drawn)]
    clock = time.process_time if backend.device == "cpu" else time.perf_counter

    def seconds(graph: str) -> float:
        began = clock()
        backend.run(graph, batch, [0])
        return max(clock() - began, 1e-6)

    return {graph: min(seconds(graph) for _ in range(5)) for graph in graphs}
