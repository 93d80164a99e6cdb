"""A read-only dataset inside a zip archive, read in place."""

import struct
import zipfile
from pathlib import Path

from ccsn_schema.format import constants
from ccsn_schema.storage.file_extent import FileExtent
from ccsn_schema.storage.store import SeekableStore
from ccsn_schema.utils.errors import CcsnError

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the member's name and extra field


class ZipStore(SeekableStore):
    """The dataset is at the top of the archive, or in a top-level directory. Its members must be uncompressed."""

    def __init__(self, path: Path) -> None:
        self.location, self._path = str(path), path.resolve()
        try:
            with zipfile.ZipFile(path) as archive:
                self._members = {member.filename: member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise CcsnError(
                f"{path} is neither a directory nor a complete zip archive. Copy it again, or unpack it first."
            ) from None
        manifests = [name for name in self._members if name.split("/", 1)[-1] == constants.MANIFEST]
        if len(manifests) > 1:
            raise CcsnError(f"{path} holds {len(manifests)} datasets. Unpack it first.")
        self._prefix = manifests[0].removesuffix(constants.MANIFEST) if manifests else ""

    def get_extent(self, name: str) -> FileExtent | None:
        if (member := self._members.get(self._prefix + name)) is None:
            return None
        if member.compress_type != zipfile.ZIP_STORED:
            raise CcsnError(
                f"{self.location} is compressed. Unpack it first; `datagen pack` archives are read in place."
            )
        with FileExtent(self._path, max(0, member.header_offset), _LOCAL_HEADER.size).open() as stream:
            header = stream.read().ljust(_LOCAL_HEADER.size, b"\0")
        offset = max(0, member.header_offset) + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header))
        return FileExtent(self._path, offset, member.file_size)
