"""Tar files, plain or compressed with gzip, bzip2 or xz, read front to back."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
from collections.abc import Generator
from functools import partial
from itertools import islice
from typing import IO, Any, cast

from .container import Container, Damage, Packed
from .names import is_image

_COMPRESSIONS = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_SAMPLED = 500


class Tar(Container):
    def members(self) -> Generator[Packed, None, None]:
        with open(self.path, "rb", buffering=1 << 16) as file:
            yield from _members(file)

    def estimate(self) -> int:
        with open(self.path, "rb") as file:
            images = sum(is_image(member.name) for member in islice(_members(file), _SAMPLED))
            return round(images * self.size / max(file.tell(), 1))


class _Watched:
    """A stream that notes whether a block of anything but zeros was read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._read, self.seek, self.tell = stream.read, stream.seek, stream.tell
        self.noise = False

    def read(self, size: int) -> bytes:
        data = self._read(size)
        self.noise = self.noise or (size == tarfile.BLOCKSIZE and any(data))
        return data


def _members(file: IO[bytes]) -> Generator[Packed, None, None]:
    unpack = _COMPRESSIONS.get(file.read(3))
    file.seek(0)
    stream = _Watched(cast(IO[bytes], unpack(file)) if unpack else file)
    # tarfile takes a bad header for the end of the archive, in silence. With `ignore_zeros` it
    # reads on to the next good one, as silently, so the gaps are measured here.
    expected = lost = 0
    try:
        tar = tarfile.TarFile(fileobj=cast(Any, stream), ignore_zeros=True, encoding="utf-8")
        while (member := tar.next()) is not None:
            cast(Any, tar).members.clear()  # or it keeps every header
            lost, expected = lost + member.offset - expected, tar.offset
            if not member.isdir():
                yield Packed(
                    member.name, member.size, partial(_read, stream, member), _link(member)
                )
            stream.noise = False
    except tarfile.TarError as error:
        raise Damage(error) from None
    if stream.noise or tar.offset == expected:
        raise Damage(f"nothing readable after byte {expected:,}")
    if lost:
        raise Damage(f"{lost:,} bytes between members hold no header")


def _link(member: tarfile.TarInfo) -> str | None:
    if member.issym():
        return posixpath.join(posixpath.dirname(member.name), member.linkname)
    return member.linkname if member.islnk() else None


def _read(stream: _Watched, member: tarfile.TarInfo) -> bytes:
    stream.seek(member.offset_data)
    data = stream.read(member.size)
    if len(data) < member.size:
        raise Damage("the tar ends inside it")
    return data
