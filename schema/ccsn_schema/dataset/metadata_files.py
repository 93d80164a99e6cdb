"""The files that describe a dataset directory: the manifest, the checksums, and the state of an unfinished build."""

from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest, parse_manifest
from ccsn_schema.storage.store import Store
from ccsn_schema.utils.errors import CcsnError
from ccsn_schema.utils.hashing import compute_sha256, parse_checksums

MAX_CHECKSUMS_BYTES = 4 * 2**30


def is_finished(store: Store) -> bool:
    return store.read(constants.MANIFEST, constants.MAX_MANIFEST_BYTES) is not None


def read_plan(store: Store) -> Manifest | None:
    """Return the plan of an unfinished build: its manifest, with zeros for the shards' hashes."""
    text = store.read(constants.PLAN, constants.MAX_MANIFEST_BYTES)
    return None if text is None else parse_manifest(text, f"{store.location}/{constants.PLAN}")


def get_completion_record_path(shard_path: str) -> str:
    """Return the file in which an unfinished build records that a shard is written."""
    return f"{constants.SCRATCH}/{shard_path.replace('/', '@')}.json"


def list_scratch_files(store: Store) -> set[str]:
    return {f"{constants.SCRATCH}/{name}" for name in store.list_names(constants.SCRATCH)}


def list_finished_shards(store: Store, plan: Manifest) -> set[str]:
    """Return the paths of the shards that an unfinished build has written."""
    scratch_files = list_scratch_files(store)
    paths = (shard.path for part in plan.parts for shard in part.shards)
    return {path for path in paths if get_completion_record_path(path) in scratch_files}


def read_checksums(store: Store) -> bytes:
    text = store.read(constants.CHECKSUMS, MAX_CHECKSUMS_BYTES)
    if text is None:
        raise CcsnError(f"{store.location}/{constants.CHECKSUMS} is missing. Copy the dataset again.")
    return text


def read_unknown_file_hashes(store: Store, manifest: Manifest) -> dict[str, dict[str, str]]:
    """Return, by shard path, the files of unknown arrays in Zarr shards. They enter the shard's hash."""
    from ccsn_schema.storage import zarr3  # it imports NumPy, which `datagen info` does not need

    suffix = constants.SUFFIXES["zarr"]
    known_files: dict[str, set[str]] = {}
    for part in manifest.parts:
        files = set(zarr3.list_file_suffixes(manifest.get_array_specs(part, 1)))
        known_files |= {shard.path: files for shard in part.shards if shard.path.endswith(suffix)}
    text = store.read(constants.CHECKSUMS, MAX_CHECKSUMS_BYTES) if known_files else None
    hashes: dict[str, dict[str, str]] = {}
    for name, sha256 in parse_checksums(text or b"").items():
        path = name.partition(f"{suffix}/")[0] + suffix
        if path in known_files and name.removeprefix(path) not in known_files[path]:
            hashes.setdefault(path, {})[name] = sha256
    return hashes


def read_manifest(store: Store, *, verify: bool = True) -> Manifest:
    """Return the manifest of a finished dataset. With `verify`, its hash is compared with that in SHA256SUMS."""
    location = f"{store.location}/{constants.MANIFEST}"
    text = store.read(constants.MANIFEST, constants.MAX_MANIFEST_BYTES)
    if text is None and read_plan(store):
        raise CcsnError(f"{store.location} is an unfinished build. Run the same `datagen` command again to finish it.")
    if text is None:
        raise CcsnError(f"{store.location} is not a dataset: it has no {constants.MANIFEST}. Run `datagen build`.")
    manifest = parse_manifest(text, location)
    if verify and f"{compute_sha256([text])}  {constants.MANIFEST}".encode() not in read_checksums(store):
        raise CcsnError(f"{location} is damaged or edited: it does not match its hash in {constants.CHECKSUMS}.")
    return manifest
