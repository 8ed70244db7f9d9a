"""Tars and zips, in memory."""

import io
import tarfile
import zipfile


def tar_of(files, compression=""):
    """`files` maps names to bytes, or is a list of such pairs."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, data in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.LNKTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class _Pipe(io.BytesIO):
    """Written through this, a zip puts each member's sizes after its data."""

    def seek(self, *_):
        raise OSError


def zip_of(files, method=zipfile.ZIP_DEFLATED, streamed=False):
    buffer = _Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
