"""How large a pixel is in each sample."""

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.sources.storage import stamp_of
from ...engine.store.parts import list_parts, read_part
from ...engine.store.rows import SCHEMAS
from ...engine.store.run import Run

_COLUMNS = ["sample", "pixel_um"]


class Scales:
    """The user's `micrometres` hold for every sample. Follows a run that is still growing."""

    def __init__(self, run: Run, micrometres: float | None) -> None:
        self._folder, self._micrometres = run.path / "samples", micrometres
        self._read = [], SCHEMAS["samples"].empty_table().select(_COLUMNS)

    def of(self, samples: list[str]) -> dict[str, float | None]:
        if self._micrometres or not samples:
            return dict.fromkeys(samples, self._micrometres)
        rows = self._known().filter(pc.field("sample").isin(pa.array(samples, pa.string())))
        return dict.fromkeys(samples) | dict(zip(*rows.to_pydict().values(), strict=True))

    def _known(self) -> pa.Table:
        parts = list_parts(self._folder)
        stamps = [stamp_of(str(part)) for part in parts]
        if parts and stamps != self._read[0]:
            rows = pa.concat_tables(read_part(part, _COLUMNS) for part in parts)
            self._read = stamps, rows.drop_null()
        return self._read[1]
