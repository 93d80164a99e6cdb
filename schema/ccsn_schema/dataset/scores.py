"""The score file: one model's output on every row of one dataset. See docs/format.md."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from ccsn_schema.dataset.reader import Dataset
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Manifest, parse_manifest
from ccsn_schema.format.model_identity import ModelIdentity
from ccsn_schema.format.versioning import check_version
from ccsn_schema.storage.hdf5 import open_untrusted
from ccsn_schema.utils.errors import CcsnError, convert_validation_error, format_suggestion
from ccsn_schema.utils.files import write_atomically
from ccsn_schema.utils.output_paths import check_output_file

# The optional arrays and their axes. Axes with one name have one length.
EXTRAS: dict[str, tuple[str, ...]] = {
    "in_training": ("rows",),  # bool: the row's key is among the model's training or validation rows
    "seen_simulation": ("rows",),  # bool: the model was trained on a waveform of the row's simulation
    "class_scores": ("rows", "classes"),  # higher is more likely; columns in the order of the manifest's classes
    "estimates": ("rows", "estimates"),  # regressed quantities; columns in the order of the model's estimate_names
    "score_without_veto": ("rows",),
    "vetoed": ("rows",),  # bool
    "embedding_rows": ("sampled",),  # row indices
    "embedding": ("sampled", "features"),
    "example_rows": ("examples",),  # row indices
    "example_strain": ("examples", "detectors", "samples"),
    "example_error": ("examples", "detectors", "samples"),  # squared reconstruction error
}
_FLAGS = ("in_training", "seen_simulation", "vetoed")
_MAX_COMPRESSION = 1000


@dataclass(frozen=True)
class Scores:
    """A score file in memory. `score` is [rows] and each of `params` [rows] or [rows, detectors], in manifest order."""

    score: NDArray[np.floating]
    params: dict[str, NDArray[Any]]
    manifest: Manifest
    model: ModelIdentity
    extras: dict[str, NDArray[Any]]

    def get_flag(self, name: str) -> NDArray[np.bool_]:
        """`in_training`, `seen_simulation` or `vetoed`, [rows]; all false where the file has none."""
        return self.extras[name].astype(bool) if name in self.extras else np.zeros(len(self.score), bool)


def write_scores(
    path: str | PathLike[str],
    data: Dataset | Manifest,
    score: ArrayLike,
    model: str | Mapping[str, Any] | ModelIdentity,
    *,
    params: Mapping[str, NDArray[Any]] | None = None,
    overwrite: bool = False,
    **extras: ArrayLike,
) -> None:
    """Write `score` [rows], in the order of `data.batches()`, where higher is more signal-like.

    `model` is a name, or a mapping with `name` and any other JSON. `extras` are the arrays listed in `EXTRAS`.
    `params` is needed only where `data` is a bare manifest.
    """
    path = Path(path)
    check_output_file(path, overwrite=overwrite, overwrite_option="overwrite=True")
    if params is None:
        if isinstance(data, Manifest):
            raise CcsnError("Pass the open dataset, or `params` with its manifest.")
        params = data.params()
    manifest = data if isinstance(data, Manifest) else data.manifest
    scores = Scores(
        np.asarray(score),
        {name: np.asarray(params[name], spec.dtype) for name, spec in manifest.get_param_specs().items()},
        manifest,
        _validate_identity({"name": model} if isinstance(model, str) else model, "The model's identity"),
        {name: np.asarray(values, bool if name in _FLAGS else None) for name, values in extras.items()},
    )
    _check_scores(scores, f"The scores for {path}")
    buffer = io.BytesIO()  # HDF5 can crash on a full disk, so it never writes to one
    with h5py.File(buffer, "w") as file:
        file.attrs["format_version"] = manifest.format_version
        file["score"] = scores.score
        file["manifest"] = scores.manifest.model_dump_json()
        file["model"] = scores.model.model_dump_json()
        for name, values in scores.params.items():
            file[f"params/{name}"] = values
        for name, values in scores.extras.items():
            file[name] = values
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_scores(path: str | PathLike[str]) -> Scores:
    """Read and validate a score file, which may be untrusted."""
    path = Path(path)
    if not path.is_file():
        raise CcsnError(f"{path} is not a file. `train score` writes score files.")
    with open_untrusted(path, str(path)) as file:
        check_version(np.asarray(file.attrs.get("format_version")).tolist(), constants.LATEST_FORMAT_VERSION, str(path))

        def read_array(name: str) -> Any:
            array = file.get(name)
            if not isinstance(array, h5py.Dataset):
                raise CcsnError(f"{path} is not a score file: it lacks '{name}'. `train score` writes score files.")
            stored_bytes = array.id.get_storage_size()
            if array.nbytes > stored_bytes * _MAX_COMPRESSION:
                raise CcsnError(f"{path}: '{name}' declares {array.nbytes:,} bytes but stores {stored_bytes:,}.")
            return array[()]

        score = np.asarray(read_array("score"))
        try:
            model = json.loads(read_array("model"))
            manifest = parse_manifest(read_array("manifest"), f"The manifest in {path}")
        except (TypeError, ValueError) as error:
            raise CcsnError(f"{path}: 'model' and 'manifest' must be JSON text ({error}).") from None
        scores = Scores(
            score,
            {name: np.asarray(read_array(f"params/{name}")) for name in manifest.get_param_specs()},
            manifest,
            _validate_identity(model, f"The model's identity in {path}"),
            {name: np.asarray(read_array(name)) for name in EXTRAS if name in file},
        )
    _check_scores(scores, str(path))
    return scores


def _validate_identity(model: object, description: str) -> ModelIdentity:
    try:
        return ModelIdentity.model_validate(model)
    except ValidationError as error:
        raise convert_validation_error(error, description) from None


def _check_scores(scores: Scores, location: str) -> None:
    manifest = scores.manifest
    lengths = {"rows": manifest.rows, "classes": len(manifest.classes), "detectors": len(manifest.detectors)}
    arrays = {"score": scores.score, **scores.extras, **{f"params/{k}": v for k, v in scores.params.items()}}
    if unknown := sorted(scores.extras.keys() - EXTRAS.keys()):
        raise CcsnError(
            f"{location}: there is no optional array '{unknown[0]}'. {format_suggestion(unknown[0], EXTRAS)}"
        )
    axes_by_name = EXTRAS | {
        f"params/{name}": ("rows", *spec.axes) for name, spec in manifest.get_param_specs().items()
    }
    for name, values in arrays.items():
        axes = axes_by_name.get(name, ("rows",))
        expected = tuple(lengths.setdefault(axis, size) for axis, size in zip(axes, values.shape, strict=False))
        if values.ndim != len(axes) or values.shape != expected:
            expected_axes = ", ".join(f"{lengths.get(axis, 'n')} {axis}" for axis in axes)
            raise CcsnError(f"{location}: '{name}' has the shape {values.shape}, but should be [{expected_axes}].")
        if values.dtype.kind not in "biuf":
            raise CcsnError(f"{location}: '{name}' has the type {values.dtype}, but should hold numbers.")
        if not name.startswith("params/") and not np.isfinite(values).all():
            raise CcsnError(f"{location}: '{name}' holds NaN or infinity in {np.sum(~np.isfinite(values)):,} entries.")
    indices = {
        "params/label": (0, len(manifest.classes)),
        "params/source": (-1, len(manifest.sources)),
        "params/psd_index": (0, len(manifest.noise_blocks)),
        "embedding_rows": (0, manifest.rows),
        "example_rows": (0, manifest.rows),
    }
    for name, (low, high) in indices.items():
        if name in arrays and (
            arrays[name].dtype.kind not in "iu" or np.any((arrays[name] < low) | (arrays[name] >= high))
        ):
            raise CcsnError(f"{location}: '{name}' must hold integers from {low} to {high - 1}.")
    for name, rows in (("embedding", "embedding_rows"), ("example_strain", "example_rows")):
        if name in arrays and rows not in arrays:
            raise CcsnError(f"{location}: '{name}' needs '{rows}', the row that each entry belongs to.")
