"""Find the sources below an input, depth first, holding only the folders on the current path."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .contract import Source
from .folder import Folder, LoneImage, is_folder
from .names import is_hidden, is_image, is_tar, is_zip, join, printable
from .tar import Tar
from .zip import Zip

# Files that are sources of their own: a test of the name, and a class taking (path, id).
_KINDS: tuple[tuple[Callable[[str], bool], Callable[[str, str], Source]], ...] = (
    (is_tar, Tar),
    (is_zip, Zip),
)


def walk(root: Path, prefix: str = "", avoid: Path | None = None) -> Iterator[Source]:
    """`prefix` starts every id. `avoid` is the run's own folder, which may lie in the input."""
    if root.is_dir():
        yield from _walk(str(root), prefix, (root.resolve(),), str(avoid))
    elif kind := _kind(root.name) or (LoneImage if is_image(root.name) else None):
        yield kind(str(root), prefix + printable(root.name))


def _kind(name: str) -> Callable[[str, str], Source] | None:
    for matches, kind in _KINDS:
        if matches(name):
            return kind
    return None


def _walk(folder: str, id: str, trees: tuple[Path, ...], avoid: str) -> Iterator[Source]:
    """`trees` are the real places of the input and of each link followed on the way here."""
    yield Folder(folder, id, lambda name: _kind(name) is not None)
    # The Folder above reports a listing that fails.
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if not is_folder(file):
                if (kind := _kind(file.name)) and not is_hidden(file.name):
                    yield kind(file.path, join(id, printable(file.name)))
            elif not is_hidden(file.name) and file.path != avoid:
                linked = (Path(file.path).resolve(),) if file.is_symlink() else ()
                # A link into what is walked anyway would double its images, or never end.
                if not any(overlap(target, tree) for target in linked for tree in trees):
                    below = join(id, printable(file.name))
                    yield from _walk(file.path, below, trees + linked, avoid)


def overlap(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)
