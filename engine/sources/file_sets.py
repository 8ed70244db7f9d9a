"""The files of a folder or a zip, found by name, for a table that says which to read."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Protocol

from .damage import READ_ERRORS
from .ecotaxa_table import has_column, is_table_name
from .folder import name_hash
from .locators import Locator
from .storage import exists, open_file, stamp_of
from .zip_format import Directory, open_member

Opener = Callable[[str], AbstractContextManager[IO[bytes]]]


class FileSet(Protocol):
    """Names are paths below its top, with `/`."""

    def names(self) -> Iterator[str]: ...

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    def locate(self, name: str) -> Locator | None:
        """None if there is no such file."""
        ...


class FolderFiles:
    """`list_paths` lists the files afresh each time, so that no list is held."""

    def __init__(self, root: str, list_paths: Callable[[], Iterator[str]]) -> None:
        self._root, self._list_paths = os.path.join(root, ""), list_paths

    def names(self) -> Iterator[str]:
        return (path[len(self._root) :].replace(os.sep, "/") for path in self._list_paths())

    def open(self, name: str) -> IO[bytes]:
        return open_file(os.path.join(self._root, name))

    def locate(self, name: str) -> Locator | None:
        path = os.path.join(self._root, name)
        return Locator(path) if exists(path) else None

    def signature(self) -> str | None:
        """Changes with any name, and with any table's contents."""
        total = 0
        for name in self.names():
            if is_table_name(posixpath.basename(name)):
                if (stamp := stamp_of(os.path.join(self._root, name))) is None:
                    return None
                name += stamp
            total += name_hash(name)
        return f"{total:x}"


class ZipFiles:
    def __init__(self, path: str) -> None:
        self._path, self._members = path, {}
        with open_file(path) as file:
            for member in Directory(file).members():
                self._members.setdefault(posixpath.normpath(member.name), member)

    def names(self) -> Iterator[str]:
        return iter(self._members)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        member = self._members[name]
        with open_file(self._path) as file:
            yield open_member(file, member.offset, member.length, member.crc)[1]

    def locate(self, name: str) -> Locator | None:
        member = self._members.get(name)
        return member and Locator(self._path, member.offset, member.length, "zip", crc=member.crc)


def is_table(name: str, open: Opener, column: str = "img_file_name") -> bool:
    """Whether a file is an EcoTaxa table with this column. One that cannot be read may well be.

    An export without images, or an update, holds no objects to classify.
    """
    if not is_table_name(posixpath.basename(name)):
        return False
    try:
        with open(name) as file:
            return has_column(file, name, column)
    except READ_ERRORS:
        return True
