"""A family's files: declared in a recipe, copied into the catalogue directory, or downloaded and verified by hash."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ccsn_datagen.config.catalog.families import BUILT_IN, get_family
from ccsn_schema.utils.console import show_progress
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.files import compute_file_sha256, get_cache_directory, write_atomically

if TYPE_CHECKING:
    from ccsn_datagen.config.catalog.spec import CatalogSpec

PINNED_FILES_PATH = Path(__file__).with_name("pinned.tsv")
_MAX_DOWNLOAD_BYTES = 2**28


class PinnedFile(NamedTuple):
    """One file of a family that is downloaded: its path in the catalogue directory, its hash and its URL."""

    file: str
    sha256: str
    url: str


def get_catalog_directory() -> Path:
    """Return the directory with one subdirectory per family: $CCSN_CATALOG_DIR, or one in the user's cache."""
    return Path(os.environ.get("CCSN_CATALOG_DIR") or get_cache_directory() / "catalogs").expanduser().absolute()


def list_pinned_files(family: str) -> list[PinnedFile]:
    """Return the files of a downloadable family; none for any other."""
    lines = PINNED_FILES_PATH.read_text(encoding="utf-8").splitlines()
    return [PinnedFile(*line.split("\t")) for line in lines if line.startswith(f"{family}/")]


def list_downloadable_families() -> list[str]:
    return [name for name in BUILT_IN if list_pinned_files(name)]


def list_present_files(name: str, declared: Mapping[str, "CatalogSpec"]) -> list[Path]:
    """Return the files of a family that exist locally, sorted."""
    directory = get_catalog_directory()
    if name in declared:
        found = [Path(match) for match in glob.glob(declared[name].files, recursive=True)]  # noqa: PTH207
    elif pinned := list_pinned_files(name):
        return [directory / pin.file for pin in pinned if (directory / pin.file).is_file()]
    else:
        found = [path for path in (directory / name).glob("[!.]*") if not path.name.lower().startswith("readme")]
    return sorted(path for path in found if not path.is_dir())


def fetch_family_files(name: str, declared: Mapping[str, "CatalogSpec"]) -> dict[Path, str]:
    """Return the hash of each of a family's files, after downloading any pinned ones that are missing."""
    family = get_family(name, declared)
    pinned = [] if name in declared else list_pinned_files(name)
    directory = get_catalog_directory()
    if missing := [pin for pin in pinned if not (directory / pin.file).is_file()]:
        _download_files(name, missing, directory)
    paths = list_present_files(name, declared)
    if not paths and name in declared:
        raise CcsnError(
            f"Catalogue '{name}': no file matches {declared[name].files}. Paths are relative to the recipe file."
        )
    if not paths:
        raise CcsnError(
            f"There are no files for '{name}' in {directory / name}. Get them from {family.source} "
            f"({BUILT_IN[name].credit}) and put them in that directory."
        )
    for path in paths:
        if not path.is_file():
            raise CcsnError(f"{path} is a broken link or not a regular file. Remove it from catalogue '{name}'.")
    files = {path: compute_file_sha256(path) for path in paths}
    for pin in pinned:
        if files[directory / pin.file] != pin.sha256:
            raise CcsnError(
                f"{directory / pin.file} has sha256 {files[directory / pin.file]}, not the published {pin.sha256}. "
                f"Move it away and run `datagen catalog fetch {name}`, or declare it under `catalogs:` as your own."
            )
    return files


def _download_files(name: str, missing: list[PinnedFile], directory: Path) -> None:
    from ccsn_schema.utils.http import download_file

    mirror = os.environ.get("CCSN_CATALOG_MIRROR", "").rstrip("/")
    with show_progress(f"Downloading {name}", len(missing), "files") as advance:
        for index, pin in enumerate(missing):
            url = f"{mirror}/{pin.file}" if mirror else pin.url
            try:
                with write_atomically(directory / pin.file) as temporary_path:
                    download_file(url, temporary_path, limit_bytes=_MAX_DOWNLOAD_BYTES, durable=False)
                    if (sha256 := compute_file_sha256(temporary_path)) != pin.sha256:
                        raise CcsnError(f"The file has sha256 {sha256}, not the published {pin.sha256}.")
            except (OSError, CcsnError) as error:
                remaining = [Path(other.file).name for other in missing[index:]]
                names = ", ".join(remaining[:8]) + (f" and {len(remaining) - 8} more" if len(remaining) > 8 else "")
                raise CcsnError(
                    f"Family '{name}' needs {names} in {directory / name}, and downloading {pin.file} failed. {error}\n"
                    f"Run `datagen catalog fetch {name}` on a machine with network access and copy the directory, or "
                    f"set CCSN_CATALOG_DIR to a directory that contains {name}/ or is writable. {PINNED_FILES_PATH} "
                    "lists every URL."
                ) from None
            advance(1)
