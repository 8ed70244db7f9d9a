"""When a distance is more than chance, for its number of images.

`classify` ends here, so this module imports nothing that a run has not already loaded.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from ...engine.bundle.reference import BINS, Profile, descriptors_of, is_out_of_fold, load_profile
from ...engine.errors import CodendError
from ...engine.store.run import Run
from ...engine.store.summary import total_tally
from ...engine.store.tally import UNDATED
from ...kernels.bootstrap import add_resamples
from ...kernels.columns import DESCRIPTORS

LEVEL = 0.01
MIN_DISTANCE = 0.1
MIN_IMAGES = 10
MIN_HELD_OUT = 20

# Chance distances fall smoothly with size, so these few sizes serve for all. A larger period takes
# the last one's threshold, which errs on the side of silence and lies far below `MIN_DISTANCE`.
_SIZES = np.geomspace(MIN_IMAGES, 2000, 16).round().astype(int)


@dataclass(frozen=True)
class Alarm:
    """A period is shifted if chance gives its distance less often than `level`, and the distance
    is at least `min_distance`: among thousands of images, any difference is significant."""

    level: float = LEVEL
    min_distance: float = MIN_DISTANCE

    def __post_init__(self) -> None:
        if not 0.001 <= self.level <= 0.5:
            raise CodendError("the alarm's level must be between 0.001 and 0.5")
        if not 0 <= self.min_distance <= 1:
            raise CodendError("the minimum distance must be between 0 and 1")

    def thresholds(
        self, profile: Profile, held_out: np.ndarray, images: np.ndarray, own: bool = False
    ) -> np.ndarray:
        """The distance to pass, for each number of `images`; NaN where there are too few to say.

        Chance is what as many of the (N, 67) `held_out` images give, drawn with replacement.
        If those are the profile's `own`, they hide its sampling error, which is then added.
        """
        if len(held_out) < MIN_HELD_OUT or not len(images):
            return np.full(len(images), np.nan)
        bins = (profile.project(held_out)[:, :, None] >= profile.edges).sum(axis=2, dtype=np.uint8)
        bins = np.ascontiguousarray(bins)
        random = np.random.default_rng(0)
        draws = max(math.ceil(10 / self.level), 1000)
        rank = math.ceil((draws + 1) * (1 - self.level)) - 1
        alike = images / (1 + images / len(held_out)) if own else images  # the variances add
        sizes = _SIZES[: np.searchsorted(_SIZES, alike.max()) + 1]
        counts = np.zeros((draws, len(profile.edges), BINS), np.int32)
        by_size = []
        for more in np.diff(sizes, prepend=0):  # each size's resamples grow from the last one's
            add_resamples(counts, bins, random.integers(len(bins), size=(draws, more), dtype="u4"))
            by_size.append(np.sort(profile.distance(counts))[rank])
        # Chance distances lie close to a straight line in 1 / sqrt(size).
        chance = np.interp(alike.clip(1) ** -0.5, sizes[::-1] ** -0.5, by_size[::-1])
        return np.where(images >= MIN_IMAGES, np.maximum(chance, self.min_distance), np.nan)


def shifted_days(run: Run) -> list[str] | None:
    """The UTC days that `shift` would flag, from the parts' footers alone.

    None if no day can be judged: for want of a reference, of held-out images, or of dated ones.
    """
    profile, path = load_profile(run.path / "reference"), run.path / "reference/held_out.parquet"
    if profile is None or pq.read_metadata(path).num_rows < MIN_HELD_OUT:
        return None
    tally = total_tally(run.path)
    days = [day for day, images in tally.days.items() if day != UNDATED and images >= MIN_IMAGES]
    distances = {day: profile.distance(tally.histograms[day]) for day in days}
    far = sorted(day for day, distance in distances.items() if distance > MIN_DISTANCE)
    if not far:
        return [] if days else None
    held_out = descriptors_of(pq.ParquetFile(path).read(list(DESCRIPTORS)))
    images, own = np.array([tally.days[day] for day in far]), is_out_of_fold(path.parent)
    thresholds = Alarm().thresholds(profile, held_out, images, own)
    return [day for day, limit in zip(far, thresholds, strict=True) if distances[day] > limit]
