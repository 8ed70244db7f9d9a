"""Images that were classified as loose files before an EcoTaxa table came to name them."""

from functools import cached_property
from pathlib import Path
from sqlite3 import Connection

from ..scratch import scratch_database
from ..sources.names import folder_name
from .parts import list_parts, open_part, sources_in

_SCHEMA = """CREATE TABLE holders (source TEXT, part TEXT, PRIMARY KEY (source, part));
             CREATE TABLE done (id TEXT PRIMARY KEY) WITHOUT ROWID"""


class LooseRows:
    """Over every shard's parts, since an object may go to another shard than its file did."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._loaded: set[str] = set()

    def holds(self, id: str, source: str) -> bool:
        """`source` may have the row too: a zip in mid-copy is read as a plain one."""
        above = id[: id.rfind("/") + 1]
        folder = folder_name(above if above.endswith("//") else above[:-1])
        take = "DELETE FROM holders WHERE source IN (?, ?) RETURNING part"
        for (part,) in self._db.execute(take, (folder, source)).fetchall():
            if part not in self._loaded:
                self._loaded.add(part)
                ids = open_part(Path(part)).read(["id"], use_threads=False)["id"].to_pylist()
                self._db.executemany("INSERT OR IGNORE INTO done VALUES (?)", zip(sorted(ids)))
        return bool(self._db.execute("SELECT 1 FROM done WHERE id = ?", (id,)).fetchone())

    @cached_property
    def _db(self) -> Connection:
        database = scratch_database(_SCHEMA)
        for part in list_parts(self._run / "predictions") + list_parts(self._run / "errors"):
            rows = ((source, str(part)) for source in sources_in(open_part(part)))
            database.executemany("INSERT INTO holders VALUES (?, ?)", rows)
        return database
