"""The flags of `codend counts`, and which of them go together."""

from dataclasses import dataclass
from pathlib import Path

from ...engine.errors import CodendError
from ...engine.labels.specimens import Specimens
from ..inputs.class_tables import Superclasses, Thresholds
from ..scoring.quantify import ADJUSTED, METHODS, PROBABILISTIC
from ..scoring.ranks import TaxonomySource, check_back_off
from ..scoring.specimen_answers import check_rule

REVIEWED = "reviewed"


@dataclass(frozen=True, kw_only=True)
class CountSettings:
    by: str = "day"
    method: str = "cc"
    threshold: Thresholds | None = None
    superclasses: Superclasses | None = None
    volumes: str | Path | None = None
    rank: str | None = None
    taxonomy: TaxonomySource | None = None
    back_off: float | None = None
    specimens: str | Path | Specimens | None = None
    decide: str | None = None
    precision: float | None = None
    timezone: str | None = None

    @property
    def sums_scores(self) -> bool:
        return self.method in PROBABILISTIC

    @property
    def counts_every_label(self) -> bool:
        """As it stands: with no scores, adjustment or abstention."""
        return self.method == "cc" and self.threshold is None

    @property
    def needs_taxonomy(self) -> bool:
        return self.rank is not None or self.back_off is not None

    def check(self) -> None:
        if self.method not in (methods := (*METHODS, REVIEWED)):
            raise CodendError(f"the counting methods are {', '.join(methods)}, not {self.method}")
        if self.method == REVIEWED and self.threshold is not None:
            raise CodendError("reviewed counts are of every image: leave out --threshold")
        if self.precision is not None and self.method != REVIEWED:
            raise CodendError("--precision is for reviewed counts: give --method reviewed")
        if self.precision is not None and not 0 < self.precision <= 1:
            raise CodendError(f"--precision is a share, such as 0.2 or 20%, not {self.precision:g}")
        check_back_off(self.back_off)
        if self.decide:
            check_rule(self.decide)
        if self.needs_taxonomy and self.superclasses:
            raise CodendError("--superclasses cannot be combined with --rank or --back-off")
        if self.back_off is not None and not self.counts_every_label:
            raise CodendError("--back-off cannot be combined with --threshold or --method")
        if self.taxonomy and not self.needs_taxonomy:
            raise CodendError("--taxonomy changes no count by itself: give --rank or --back-off")
        if self.decide and self.specimens is None:
            raise CodendError("--decide is for the images of a specimen: give --specimens")
        if self.specimens and self.method in ADJUSTED:
            raise CodendError(
                f"{self.method.upper()}'s rates are for images, not specimens: use cc"
            )
