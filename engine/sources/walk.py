"""Find the sources below an input, depth first and by name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from ..buckets.catalogue import Catalogue
from ..buckets.urls import Place, Url
from .containers.container import Tar, Zip
from .containers.file_sets import is_table
from .contract import Source
from .folder import Folder, LoneImage, Unlisted, name_hash
from .folder_tree import FolderTree, is_folder
from .instruments.ecotaxa import EcoTaxaFolder
from .instruments.ecotaxa_table import is_table_name
from .instruments.flowcam import FlowCamFolder, LoneList, is_list_name, is_run
from .instruments.ifcb import Bin, is_bin_file, is_first_bin_file
from .instruments.working_folders import WorkingFiles, is_working_file, is_working_folder
from .names import folder_name, is_hidden, is_image, is_tar, is_zip, join, printable
from .storage import file_hash, folder_stamp, is_file, open_file, path_in, scan, stamp_of, walking

# Each kind of file that is a source has a test of its name, and a class that takes (path, id).
_KINDS: tuple[tuple[Callable[[str], bool], Callable[[str, str], Source]], ...] = (
    (is_tar, Tar),
    (is_zip, Zip),
    (is_bin_file, Bin),
)


@dataclass
class _Listing:
    """This says what a folder holds. Its loose images, which may be millions, are only counted."""

    signature: str = ""
    images: int = 0
    has_table: bool = False
    has_run: bool = False
    folders: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)


@dataclass
class _FoldersIn:
    """This looks up a bucket's sub-folders only when asked, since that waits for the listing."""

    catalogue: Catalogue
    folder: str

    def __contains__(self, name: object) -> bool:
        return str(name) in self.catalogue.folders(self.folder)


def walk(
    root: Place, prefix: str = "", avoid: Path | None = None, signed: bool = True
) -> Iterator[Source]:
    """Yield an input's sources. `prefix` starts every id, and `avoid` is the run's own folder.

    A walk that is not `signed` is quicker, because it does not ask for each image's size and time.
    It serves to count images, but its folders' signatures must not be compared or stored.
    """
    if isinstance(root, Url) and root.is_dir():
        with walking(top := str(root).rstrip("/")) as catalogue:
            yield from _walk_bucket(top, prefix, catalogue, loose=True)
    elif root.is_dir():
        yield from _walk(str(root), prefix, FolderTree.at(root, avoid), True, signed)
    elif is_bin_file(root.name):
        yield Bin(str(root), prefix + root.name, is_asked_for=True)
    elif is_list_name(root.name):
        yield LoneList(str(root), prefix + printable(root.name))
    elif kind := _kind(root.name) or (LoneImage if is_image(root.name) else None):
        yield kind(str(root), prefix + printable(root.name))


def _kind(name: str) -> Callable[[str, str], Source] | None:
    for matches, kind in _KINDS:
        if matches(name):
            return kind
    return None


def _is_source(name: str) -> bool:
    return _kind(name) is not None


def _walk(folder: str, id: str, tree: FolderTree, loose: bool, signed: bool) -> Iterator[Source]:
    """Walk a local folder. Below an EcoTaxa table, images are not `loose` but the table's."""
    try:
        listing = _list(folder, tree.avoid, signed)
    except OSError as error:
        yield Unlisted(folder_name(id), error)
        return
    if loose:
        yield _own_source(folder, id, tree, listing)
    # Folders go first, so that a day's loose images hold its rows, and its packed copy does not.
    for name, inner in tree.enter(folder, listing.folders):
        path, below = path_in(folder, name), join(id, printable(name))
        sources = _walk(path, below, inner, loose and not listing.has_table, signed)
        is_working = is_working_folder(name, listing.folders)
        yield from map(WorkingFiles, sources) if is_working else sources
    yield from _file_sources(folder, id, listing)


def _walk_bucket(folder: str, id: str, catalogue: Catalogue, loose: bool) -> Iterator[Source]:
    """Walk a bucket. Sub-folders come first, so that work begins long before the listing ends."""
    names = (
        name for start in ("eco", "Eco", "ECO") for name in catalogue.names_from(folder, start)
    )
    tables = filter(is_table_name, names)
    is_export = loose and any(is_table(f"{folder}/{name}", open_file) for name in tables)
    beside = _FoldersIn(catalogue, folder)
    for name in filterfalse(is_hidden, catalogue.folders(folder)):
        path, below = f"{folder}/{name}", join(id, printable(name))
        sources = _walk_bucket(path, below, catalogue, loose and not is_export)
        yield from map(WorkingFiles, sources) if is_working_folder(name, beside) else sources
    listing = _list(folder, avoid="")
    if loose:
        yield _own_source(folder, id, FolderTree.at(Url(folder)), listing)
    yield from _file_sources(folder, id, listing)
    if loose:
        catalogue.forget(folder)


def _own_source(folder: str, id: str, tree: FolderTree, listing: _Listing) -> Source:
    if listing.has_table:
        return EcoTaxaFolder(folder, id, tree.copy(), _is_source)
    if listing.has_run:
        return FlowCamFolder(folder, id, _is_source)
    is_bare = not (listing.images or listing.folders or listing.sources)
    return Folder(folder, id, listing.signature, listing.images, is_bare, _is_source)


def _file_sources(folder: str, id: str, listing: _Listing) -> Iterator[Source]:
    for name in sorted(listing.sources):
        path, kind = path_in(folder, name), _kind(name)
        if kind and (kind is not Bin or is_first_bin_file(path)):
            source = kind(path, join(id, printable(name)))
            yield WorkingFiles(source) if is_working_file(folder, name) else source


def _list(folder: str, avoid: str, signed: bool = True) -> _Listing:
    """Scan a folder. Its signature covers each image's name, size and time: see `Source`.

    Even when an archive has nothing new, this loop runs for each of its files, so keep it short.
    """
    listing, images, total, first_image = _Listing(), 0, 0, None
    with scan(folder) as files:
        for file in files:
            name = file.name
            if is_image(name) and not is_folder(file):
                images += 1
                total += file_hash(file) if signed else 0
                if first_image is None or name < first_image:
                    first_image = name
                continue
            total += name_hash(name)
            if is_folder(file):
                if not is_hidden(name) and file.path != avoid:
                    listing.folders.append(name)
            elif _is_source(name) and not is_hidden(name):
                listing.sources.append(name)
            elif is_table_name(name) and is_file(file.path):
                listing.has_table = listing.has_table or is_table(file.path, open_file)
            elif is_list_name(name) and is_file(file.path):
                listing.has_run = listing.has_run or is_run(file.path, open_file)
    stamp = stamp_of(path_in(folder, first_image)) if first_image else ""
    listing.images = images
    listing.signature = f"{total:x}@{folder_stamp(folder)}@{stamp}"
    return listing
