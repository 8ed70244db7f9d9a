"""A zip of whatever an instrument packs: EcoTaxa tables, FlowCam runs, zips of those, or images."""

import posixpath
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import suppress

from . import ecotaxa, flowcam
from .contract import Entry, Item, Sample, failed, read_anew
from .damage import READ_ERRORS
from .file_sets import ZipFiles, is_table
from .members import Member
from .names import is_container, is_litter, is_zip, join, printable
from .storage import open_file
from .zip import Zip
from .zip_format import Directory


class AnyZip(Zip):
    """A zip is sharded before it is opened, and so always as if it were EcoTaxa's."""

    def __init__(self, path: str, id: str) -> None:
        super().__init__(path, id)
        self.shard_key, self.signature = ecotaxa.INSTRUMENT, read_anew(self.signature)
        self._taken: set[str] = set()

    def items(self) -> Iterator[Item]:
        self._taken = set()
        if files := self._files():
            yield from self._inner_zips(files)
            self._taken |= yield from _runs(files, self.name)
            files.leave_out(self._taken)
            if any(ecotaxa.tables_in(files)):
                yield from ecotaxa.items_of(files, self.name)
                return
        is_sample = not self._taken
        for item in super().items():
            is_sample |= isinstance(item, Entry)
            if is_sample or not isinstance(item, Sample):
                yield item

    def members(self) -> Iterator[Member]:
        if not self._taken:
            return super().members()
        return (one for one in super().members() if posixpath.normpath(one.name) not in self._taken)

    def _files(self) -> ZipFiles | None:
        # The plain listing reports a zip that cannot be read, and saves what it can.
        with suppress(*READ_ERRORS), open_file(self.path) as file:
            if Directory(file).mentions(b"ecotaxa", b".lst", b".zip"):
                return ZipFiles(self.path, self.name)
        return None

    def _inner_zips(self, files: ZipFiles) -> Iterator[Item]:
        """As a UVP6 export has for each cast. One of plain images is left, and so is an error."""
        for name in [name for name in files.names() if is_zip(name) and not is_litter(name)]:
            id = join(self.name, printable(name))
            try:
                with files.inner(name) as inner:
                    inner.leave_out(taken := (yield from _runs(inner, id)))
                    if taken or any(ecotaxa.tables_in(inner)):
                        self._taken.add(name)
                        yield from ecotaxa.items_of(inner, id)
            except READ_ERRORS as error:
                self._taken.add(name)
                if is_passing := bool(getattr(error, "errno", None)):
                    self.signature = None
                code = "unlisted" if is_passing else "damaged_container"
                yield failed(id, id, f"the zip in a zip cannot be read: {error}", code)


def _runs(files: ZipFiles, id: str) -> Generator[Item, None, set[str]]:
    """The items of the FlowCam runs. Returns the names of their files."""
    lists = (name for name in files.names() if flowcam.is_run(name, files.open))
    wanted = {posixpath.dirname(name) for name in lists if not is_litter(name)}
    folders: dict[str, list[str]] = defaultdict(list)
    for name in files.names() if wanted else ():
        if (folder := posixpath.dirname(name)) in wanted and not is_container(name):
            folders[folder].append(name)
    taken = set()
    for names in folders.values():
        if not any(is_table(name, files.open) for name in names):
            taken.update(names)
            yield from flowcam.items_of(files, names, id)
    return taken
