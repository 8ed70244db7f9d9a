"""A manifest is what a bundle says about itself in `manifest.json`."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from ..errors import CodendError
from ..images.preprocessing import Preprocessing
from .architecture import GENERAL, Architecture

FORMAT = "codend bundle"
VERSION = 3

PRECISIONS = ("fp32", "fp16", "bf16")

STRATEGIES = ("flat", "per-level", "per-parent")

# This is the general network's only class. Class names come from a head that is fitted on it.
UNNAMED = "unnamed"

Mean = Literal["geometric", "arithmetic"]


@dataclass(frozen=True)
class View:
    """A view is a left-right flip, if any, and then a counter-clockwise turn in degrees."""

    angle: float
    flip: bool = False


@dataclass(frozen=True)
class Member:
    """A member is one network, stored as `<name>.onnx` with weights in `<name>.safetensors`.

    With an `input_size` the graph first shrinks the bundle's input to that side.
    """

    name: str
    architecture: Architecture
    input_size: int | None = None


@dataclass(frozen=True)
class Stage:
    """A stage makes several passes together. `passes` gives the view numbers of each graph.

    They add to the passes of the stages before, unless the stage is `fresh`. The stage answers with
    the mean of all those passes. `weights` has one number for each, in the order in which they were
    made, and None means that all count alike. An image leaves when its two highest log-scores are
    more than `margin` apart; with None, every image does.
    """

    name: str
    passes: dict[str, list[int]]
    margin: float | None = None
    fresh: bool = False
    weights: list[float] | None = None


@dataclass(frozen=True)
class FastMode:
    """Fast mode has calibrated stages, and promises this `agreement` with exact mode's labels.

    `replaces` holds the fingerprints of the same ensemble's earlier fast modes, oldest first.
    With an `accuracy_loss` the promise is to be right at most that much less often than exact
    mode, and `agreement` is only what the audit should expect.
    """

    stages: tuple[Stage, ...]
    agreement: float
    students: tuple[Member, ...] = ()
    evidence: dict[str, Any] = field(default_factory=dict)
    replaces: tuple[str, ...] = ()
    accuracy_loss: float | None = None


@dataclass(frozen=True)
class Strategy:
    """With a strategy, the heads in `heads.npz` answer. `name` is one of `STRATEGIES`.

    Heads read the `features` outputs of the one member or, if that is 0, are SVMs that read the
    descriptors. Per level, `levels` gives each class's taxon at each rank.
    """

    name: str
    features: int
    levels: dict[str, list[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {'CNN' if self.features else 'SVM'}"


@dataclass(frozen=True)
class Refit:
    """After a refit, the head in `refit.npz` answers. It has this `digest` and its own `classes`.

    It was fitted on the embeddings of one `mode`. `new_site` says that the networks did not fit.
    """

    classes: tuple[str, ...]
    mode: str
    digest: str
    labels: int
    new_site: bool


@dataclass(frozen=True)
class Manifest:
    """`classes` are the networks' own. `files` maps each other file of the bundle to its SHA-256.

    A built-in model may take its networks from the bundle beside it that `networks_from` names.
    """

    name: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    members: tuple[Member, ...]
    views: tuple[View, ...]
    mean: Mean = "geometric"
    precision: str = "fp32"
    fast: FastMode | None = None
    files: dict[str, str] = field(default_factory=dict)
    parity: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    strategy: Strategy | None = None
    refit: Refit | None = None
    networks_from: str | None = None

    def __post_init__(self) -> None:
        if not (self.is_general and self.classes == (UNNAMED,)):
            check_classes(self.classes)
        if self.mean not in ("geometric", "arithmetic"):
            raise CodendError(f"the mean must be geometric or arithmetic, not {self.mean}")
        if self.precision not in PRECISIONS:
            raise CodendError(f"the precision must be one of {', '.join(PRECISIONS)}")
        if not (self.members or self.is_svm) or not self.views:
            raise CodendError("a bundle needs at least one member and one view")

    @property
    def is_svm(self) -> bool:
        return self.strategy is not None and not self.strategy.features

    @property
    def is_general(self) -> bool:
        """Return whether the only member is the general network, which gives only an embedding."""
        return [member.name for member in self.members] == [GENERAL]

    @property
    def levels(self) -> dict[str, list[str]]:
        return self.strategy.levels if self.strategy else {}

    @property
    def backbone(self) -> "Manifest":
        """Return the manifest that a back end sees. Under heads, each feature counts as a class."""
        if self.strategy is None or self.is_svm:
            return self
        features = tuple(f"feature {number}" for number in range(self.strategy.features))
        return replace(self, classes=features, strategy=None)

    @property
    def exact(self) -> Stage:
        """Return exact mode's one stage, which runs every member on every view."""
        views = list(range(len(self.views)))
        return Stage("exact", {member.name: views for member in self.members}, fresh=True)

    @property
    def networks(self) -> tuple[Member, ...]:
        """Return the members, followed by fast mode's students."""
        return self.members + self.fast.students if self.fast else self.members

    def to_json(self) -> dict[str, Any]:
        stored = {"format": FORMAT, "version": VERSION, **asdict(self)}
        optional = ("refit", "networks_from")
        return {key: value for key, value in stored.items() if key not in optional or value}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Manifest":
        values = {key: value for key, value in stored.items() if key not in ("format", "version")}
        values.update(
            classes=tuple(stored["classes"]),
            preprocessing=Preprocessing(**stored["preprocessing"]),
            members=tuple(map(_member, stored["members"])),
            views=tuple(View(**view) for view in stored["views"]),
        )
        if stored["fast"]:
            values["fast"] = _fast_mode(stored["fast"])
        if strategy := stored.get("strategy"):
            values["strategy"] = Strategy(**strategy)
        if refit := stored.get("refit"):
            values["refit"] = Refit(**refit | {"classes": tuple(refit["classes"])})
        return cls(**values)


def count_passes(stage: Stage) -> int:
    return sum(map(len, stage.passes.values()))


def check_classes(classes: tuple[str, ...]) -> None:
    if len(classes) < 2 or not all(isinstance(name, str) and name.strip() for name in classes):
        raise CodendError("a model needs at least two classes, each with a name")
    if repeated := {name for name in classes if classes.count(name) > 1}:
        raise CodendError(f"the class list repeats {', '.join(sorted(repeated))}")


def _fast_mode(stored: dict[str, Any]) -> FastMode:
    # Format 1 had room for one student.
    students = [stored["student"]] if stored.get("student") else stored.get("students", [])
    return FastMode(
        stages=tuple(Stage(**stage) for stage in stored["stages"]),
        agreement=stored["agreement"],
        students=tuple(map(_member, students)),
        evidence=stored["evidence"],
        replaces=tuple(stored.get("replaces", ())),
        accuracy_loss=stored.get("accuracy_loss"),
    )


def _member(stored: dict[str, Any]) -> Member:
    return Member(stored["name"], Architecture(**stored["architecture"]), stored["input_size"])
