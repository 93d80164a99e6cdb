"""Packing a dataset into one zip archive, with metadata for repositories such as Zenodo."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from ccsn_schema.dataset.metadata_files import read_checksums
from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.dataset.verification import find_metadata_errors
from ccsn_schema.format import constants
from ccsn_schema.format.citation import CITATION_FILE, CROISSANT_FILE, render_citation_file, render_croissant
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import write_atomically
from ccsn_schema.utils.hashing import compute_sha256, format_checksums, parse_checksums

_FILE_ATTRIBUTES = 0o100644 << 16  # a regular file that all may read


def pack_dataset(data: Dataset, path: Path, report_rows: Callable[[float], object]) -> None:
    """Write the files of `data` to the archive `path`, verifying each hash. Equal datasets give equal bytes.

    Members are uncompressed, so that rows can be read in place; whitened noise barely compresses.
    """
    if errors := find_metadata_errors(data):
        raise CcsnError(errors[0])
    listed_hashes = parse_checksums(read_checksums(data.store))
    root = "".join(character if character.isalnum() or character in "+-" else "_" for character in data.manifest.name)
    files: dict[str, tuple[str, int]] = {}
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:

        def add_member(name: str, content: bytes) -> None:
            member = zipfile.ZipInfo(f"{root or 'dataset'}/{name}")
            member.external_attr = _FILE_ATTRIBUTES
            archive.writestr(member, content)

        def copy_file(name: str, limit_bytes: int) -> None:
            content = None if ".." in name.split("/") else data.store.read(name, limit_bytes)
            if content is None or compute_sha256([content]) != listed_hashes[name]:
                raise CcsnError(f"{data.store.location}/{name} is missing or damaged. Copy or build it again.")
            add_member(name, content)
            files[name] = listed_hashes[name], len(content)

        for name in (constants.CARD, constants.MANIFEST):
            copy_file(name, constants.MAX_MANIFEST_BYTES)
        for index, (_, shard) in enumerate(data.shards):
            layout = data.get_shard_layout(index)
            for name in (*layout.files, *layout.unknown_file_hashes):
                copy_file(name, layout.limit_bytes)
            report_rows(shard.rows)
        add_member(constants.CHECKSUMS, format_checksums({name: sha256 for name, (sha256, _) in files.items()}))
        add_member(CITATION_FILE, render_citation_file(data.manifest))
        add_member(CROISSANT_FILE, render_croissant(data.manifest, files))
