"""Reading a run. Needs no model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..errors import CodendError
from ..files import read_json
from .parts import list_parts
from .rows import SCHEMAS, with_levels
from .summary import Summary, summarise

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

FORMAT = "codend run"
VERSION = 1


@dataclass(frozen=True)
class Run:
    """A run's folder and its `run.json`. The tables are lazy: call `.to_table()` to load one."""

    path: Path
    header: dict[str, Any]

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of the `scores` column."""
        return tuple(self.header["classes"])

    @property
    def mode(self) -> str:
        return self.header["mode"]

    @property
    def strategy(self) -> str:
        """flat, per-level or per-parent."""
        return self.header["model"].get("strategy", "flat")

    @property
    def levels(self) -> dict[str, list[str]]:
        """For a per-level model, each class's taxon at each rank."""
        return self.header.get("levels", {})

    def schema(self, table: str) -> pa.Schema:
        return with_levels(SCHEMAS[table], self.levels if table == "predictions" else ())

    def predictions(self) -> "Dataset":
        return self._table("predictions")

    def errors(self) -> "Dataset":
        return self._table("errors")

    def samples(self) -> "Dataset":
        return self._table("samples")

    def summary(self) -> Summary:
        """The run as it stands now, from its parts' footers."""
        return summarise(self.path, self.header)

    def _table(self, name: str) -> "Dataset":
        # Importing this loads pandas where it is installed, which `classify` should not wait for.
        from pyarrow.dataset import dataset

        parts = [str(part) for part in list_parts(self.path / name)]
        return dataset(parts, schema=self.schema(name), format="parquet")


def open_run(path: str | Path) -> Run:
    path = Path(path)
    header = read_json(path / "run.json") if (path / "run.json").is_file() else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise CodendError(f"{path} is not a run: codend classify makes one")
    if header.get("version") != VERSION:
        raise CodendError(f"{path} has format version {header.get('version')}: upgrade codend")
    return Run(path, header)
