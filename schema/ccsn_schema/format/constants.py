"""The names, types and limits of the dataset format."""

# Version 2 is written only for recorded noise, where a version 1 reader would mix rows whitened by different PSDs.
FORMAT_VERSIONS = {"gaussian": 1, "recorded": 2}
LATEST_FORMAT_VERSION = max(FORMAT_VERSIONS.values())

MANIFEST = "manifest.json"
PLAN = "build.json"
CHECKSUMS = "SHA256SUMS"
CARD = "README.md"
SCRATCH = ".build"

NO_HASH = "0" * 64  # in a plan, for a shard that is not yet written

SUFFIXES = {"hdf5": ".h5", "zarr": ".zarr"}
ARRAY_DTYPE = "<f4"

# The per-row parameters of every part: the dtype, and the fill value for rows to which one does not apply.
PARAMS: dict[str, tuple[str, float]] = {
    "label": ("<i4", 0),
    "source": ("<i4", -1),
    "network_snr": ("<f8", 0),
    "peak_amplitude": ("<f8", 0),
    "distance_kpc": ("<f8", float("nan")),
    "ra": ("<f8", float("nan")),
    "dec": ("<f8", float("nan")),
    "psi": ("<f8", float("nan")),
    "inclination": ("<f8", float("nan")),
    "azimuth": ("<f8", float("nan")),
    "gps_time": ("<f8", float("nan")),
    "start_s": ("<f8", float("nan")),
    "glitch_detector": ("<i4", -1),
    "key": ("<u8", 0),
}
# The dtypes of the parameters that a part may declare in addition, with their fill values.
FILL_VALUES: dict[str, float] = {"<f8": float("nan"), "<f4": float("nan"), "<i8": -1, "<i4": -1}

NOISE = "noise"
GLITCH = "glitch"
PHENOMENOLOGICAL = "phenomenological"

MAX_MANIFEST_BYTES = 256 * 2**20
MAX_SHARD_BYTES = 8 * 2**30
MAX_ROWS = 10**8
MAX_SHARDS = 10**6
MAX_DETECTORS = 16
MAX_SAMPLES = 2**22
MAX_DECLARED_PARAMS = 256
