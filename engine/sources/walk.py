"""Find the sources below an input, depth first, holding only the folders on the current path."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .contract import Source
from .ecotaxa import AnyZip, EcoTaxaFolder
from .ecotaxa_table import is_table_name
from .folder import Folder, LoneImage, is_folder
from .ifcb import Bin, is_bin_file, stands_for_bin
from .names import is_hidden, is_image, is_tar, is_zip, join, printable
from .shelves import FolderShelf, is_table
from .tar import Tar

# Files that are sources of their own: a test of the name, and a class taking (path, id).
_KINDS: tuple[tuple[Callable[[str], bool], Callable[[str, str], Source]], ...] = (
    (is_tar, Tar),
    (is_zip, AnyZip),
    (is_bin_file, Bin),
)


def walk(root: Path, prefix: str = "", avoid: Path | None = None) -> Iterator[Source]:
    """`prefix` starts every id. `avoid` is the run's own folder, which may lie in the input."""
    if root.is_dir():
        yield from _walk(str(root), prefix, (root.resolve(),), str(avoid), loose=True)
    elif kind := _kind(root.name) or (LoneImage if is_image(root.name) else None):
        yield kind(str(root), prefix + printable(root.name))


def _kind(name: str) -> Callable[[str, str], Source] | None:
    for matches, kind in _KINDS:
        if matches(name):
            return kind
    return None


def _is_source(name: str) -> bool:
    return _kind(name) is not None


def _walk(
    folder: str, id: str, trees: tuple[Path, ...], avoid: str, loose: bool
) -> Iterator[Source]:
    """`trees` are the real places of the input and of each link followed on the way here.

    Below an EcoTaxa table, images are not `loose`: they belong to its source.
    """
    has_table = loose and _has_table(folder)
    if has_table:
        yield EcoTaxaFolder(FolderShelf(folder, lambda: _files(folder, trees, avoid)), id)
    elif loose:
        yield Folder(folder, id, _is_source)
    for file, inner in _children(folder, trees, avoid):
        if inner:
            below = join(id, printable(file.name))
            yield from _walk(file.path, below, inner, avoid, loose and not has_table)
        elif (
            (kind := _kind(file.name))
            and not is_hidden(file.name)
            and (kind is not Bin or stands_for_bin(file.path))
        ):
            yield kind(file.path, join(id, printable(file.name)))


def _has_table(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as files:
        named = (file for file in files if is_table_name(file.name) and os.path.isfile(file))
        return any(is_table(file.path, io.FileIO) for file in named)
    return False


def _children(
    folder: str, trees: tuple[Path, ...], avoid: str
) -> Iterator[tuple[os.DirEntry[str], tuple[Path, ...]]]:
    """The files, and the folders to enter, each of those with its `trees`."""
    # The folder's own source reports a listing that fails.
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if not is_folder(file):
                yield file, ()
            elif not is_hidden(file.name) and file.path != avoid:
                linked = (Path(file.path).resolve(),) if file.is_symlink() else ()
                # A link into what is walked anyway would double its images, or never end.
                if not any(overlap(target, tree) for target in linked for tree in trees):
                    yield file, trees + linked


def _files(folder: str, trees: tuple[Path, ...], avoid: str) -> Iterator[str]:
    """The paths of all files below a folder that are not sources of their own."""
    for file, inner in _children(folder, trees, avoid):
        if inner:
            yield from _files(file.path, inner, avoid)
        elif not _is_source(file.name):
            yield file.path


def overlap(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)
