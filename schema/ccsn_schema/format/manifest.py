"""manifest.json: the content and provenance of a dataset."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from ccsn_schema.format import constants, fallbacks
from ccsn_schema.format.versioning import parse_versioned_json
from ccsn_schema.utils.errors import CcsnError, format_suggestion

if TYPE_CHECKING:
    from numpy.typing import NDArray

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,99}$")]
ParamName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")]
ArrayName = Literal["strain", "signal", "spectrogram"]
_ARRAY_NAMES = get_args(ArrayName)
Vector3 = tuple[float, float, float]


def is_signal_class(name: str) -> bool:
    return name not in (constants.NOISE, constants.GLITCH)


class ArraySpec(NamedTuple):
    """The dtype and shape of one array in one shard."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(self.dtype[2:])


class FrozenModel(BaseModel):
    """A frozen JSON object. Unknown keys are ignored, so that a later release may add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class SourceRecord(FrozenModel):
    """One numerical waveform. Waveforms that share `family` and `simulation` are observer directions of one run.

    Attributes:
        group: waveforms with the same group must be on the same side of any split; by default "FAMILY/SIMULATION".
        labels: the known ones of `progenitor_mass_msun`, `equation_of_state`, `rotation` and similar properties.
    """

    name: str
    family: str
    simulation: str
    mechanism: str
    sha256: Sha256
    group: str = ""
    labels: dict[str, float | str] = {}

    @model_validator(mode="after")
    def _apply_fallback(self) -> Self:
        vars(self)["group"] = self.group or f"{self.family}/{self.simulation}"
        return self

    @property
    def has_stored_group(self) -> bool:
        """False where `group` is the fallback, as in datasets that were split without regard to groups."""
        return "group" in self.model_fields_set

    @model_serializer(mode="wrap")
    def _omit_fallback(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key != "group" or self.has_stored_group}


class DetectorGeometry(FrozenModel):
    """An interferometer's vertex position and response tensor in the Earth-fixed frame, as LAL defines them."""

    name: str
    location_m: Vector3
    response: tuple[Vector3, Vector3, Vector3]


class ParamSpec(FrozenModel):
    """The dtype of a per-row parameter and its axes after the row axis: none, or `detectors`."""

    dtype: str = "<f8"
    axes: tuple[str, ...] = ()

    @property
    def is_supported(self) -> bool:
        return self.dtype in constants.FILL_VALUES and self.axes in ((), ("detectors",))


RECORDED_NOISE_PARAMS = {"noise_gps_start": ParamSpec(axes=("detectors",)), "psd_index": ParamSpec(dtype="<i4")}
_REQUIRED_PARAMS = {name: ParamSpec(dtype=dtype) for name, (dtype, _) in constants.PARAMS.items()}


class Credit(FrozenModel):
    """The citation for a waveform family or data source, and any uncertainty in how its files are interpreted."""

    family: str
    credit: str
    caveat: str = ""


class Attribution(FrozenModel):
    """Who made a dataset and how to reuse it. None of it enters the dataset's id.

    Attributes:
        authors: each "Family, Given", or the name of a group.
        license: an SPDX identifier.
        citation: a publication to cite, as text.
    """

    authors: list[str] = []
    license: str = ""
    doi: str = ""
    citation: str = ""

    @classmethod
    def from_user_input(cls, authors: Sequence[str], license: str, doi: str, citation: str) -> Self:
        """Validate and normalize the values. Stored values are not validated, because SPDX's list changes."""
        from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

        try:
            identifier = license and canonicalize_license_expression(license)
        except InvalidLicenseExpression:
            identifier = ""
        if license and not re.fullmatch(r"(?!LicenseRef-)[\w.-]+", identifier):
            raise CcsnError(f"license is {license!r}, but must be one SPDX identifier, such as CC-BY-4.0 or CC0-1.0.")
        match = re.fullmatch(r"(?i)(?:https?://(?:dx\.)?doi\.org/|doi: ?)?(10\.\d{4,9}/\S+)", doi.strip())
        if doi and not match:
            raise CcsnError(f"doi is {doi!r}, but must have the form 10.5281/zenodo.1234567.")
        names = list(dict.fromkeys(" ".join(author.split()) for author in authors))
        if not all(name.partition(",")[0].strip() for name in names):
            raise CcsnError("Each of authors must be 'Family, Given' or the name of a group.")
        return cls(authors=names, license=identifier, doi=match[1] if match else "", citation=citation.strip())

    def merge(self, changes: "Attribution") -> Self:
        """Return a copy with the non-empty fields of `changes`."""
        return self.model_copy(update={key: value for key, value in changes if value})

    def list_entries(self) -> list[tuple[str, str]]:
        """Return (key, text) for each non-empty field."""
        return [(key, "; ".join(value) if key == "authors" else value) for key, value in self if value]


class Shard(FrozenModel):
    path: str
    rows: int = Field(ge=1)
    sha256: Sha256

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        if not all(name[:1].isalnum() and all(c.isalnum() or c in "._+-" for c in name) for name in path.split("/")):
            raise ValueError(f"the path {path[:200]!r} is not a plain relative path: it could lead outside the dataset")
        if not path.endswith(tuple(constants.SUFFIXES.values())):
            raise ValueError(f"the path {path[:200]!r} ends in neither .h5 nor .zarr")
        return path


class Part(FrozenModel):
    """Rows of one class, drawn from one distribution.

    Attributes:
        params: the per-row parameters that the part stores in addition to `constants.PARAMS`.
        amplitude_prior: whether signals are drawn in SNR or in distance; None for noise and glitches.
        ranges: the minimum and maximum of `network_snr` and `distance_kpc`.
        unknown_arrays: the declared arrays and parameters that this release cannot interpret. Validation moves them
            here from `arrays` and `params`.
    """

    name: Name
    label: str
    arrays: list[str] = Field(min_length=1)
    params: dict[ParamName, ParamSpec] = Field(default={}, max_length=constants.MAX_DECLARED_PARAMS)
    amplitude_prior: Literal["snr", "distance"] | None = None
    ranges: dict[str, tuple[float, float]] = {}
    shards: list[Shard] = Field(max_length=constants.MAX_SHARDS)
    unknown_arrays: list[str] = Field(default=[], exclude=True)

    @model_validator(mode="after")
    def _separate_unknown_arrays(self) -> Self:
        if reserved := sorted(self.params.keys() & {*constants.PARAMS, *_ARRAY_NAMES}):
            raise ValueError(f"the parameter name '{reserved[0]}' is reserved")
        unknown = [name for name in self.arrays if name not in _ARRAY_NAMES]
        unknown += [f"params/{name}" for name, spec in self.params.items() if not spec.is_supported]
        if unknown:
            vars(self).update(
                arrays=[name for name in self.arrays if name in _ARRAY_NAMES],
                params={name: spec for name, spec in self.params.items() if spec.is_supported},
                unknown_arrays=unknown,
            )
        return self

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class NoiseCurve(FrozenModel):
    """The one-sided PSD that whitened `detectors`, at frequencies k * delta_f_hz; zero outside the band."""

    detectors: list[str]
    name: str
    sha256: Sha256 | None = None
    delta_f_hz: float
    psd_per_hz: list[float] = Field(repr=False)


class StrainFile(FrozenModel):
    """A file of recorded strain from which noise was taken."""

    name: str
    sha256: Sha256


class Rejected(FrozenModel):
    """Draws that an SNR cut rejected, with low <= distance < high (or exactly there, where the two are equal)."""

    part: str
    family: str
    distance_kpc: tuple[float, float]
    draws: int = Field(ge=0)


class Spectrogram(FrozenModel):
    """Settings of the transform in `ccsn_schema.spectrogram` (arXiv:2601.01376, Sec. III.3)."""

    window_samples: int = Field(ge=2)
    hop_samples: int = Field(ge=1)
    power_floor: float = Field(gt=0)

    def get_image_shape(self, samples: int) -> tuple[int, int]:
        """Return (frequency bins, frames) of the image of `samples` samples."""
        return self.window_samples // 2 + 1, (samples - self.window_samples) // self.hop_samples + 1


class Manifest(FrozenModel):
    """The content of manifest.json. docs/format.md defines each key."""

    format_version: Literal[1, 2]
    id: str = Field(min_length=1)
    distribution_id: str = ""
    name: str
    detectors: list[str] = Field(min_length=1, max_length=constants.MAX_DETECTORS)
    sample_rate_hz: float = Field(gt=0)
    samples: int = Field(ge=1, le=constants.MAX_SAMPLES)
    band_hz: tuple[float, float] | None = None
    classes: list[str] = Field(min_length=1)
    noise_source: Literal["gaussian", "recorded"] = "gaussian"
    geometry: list[DetectorGeometry] = []
    spectrogram: Spectrogram | None = None
    attribution: Attribution = Field(default_factory=Attribution)
    recipe: dict[str, Any] = {}
    software: dict[str, str] = {}
    credits: list[Credit] = []
    sources: list[SourceRecord] = []
    parts: list[Part] = Field(min_length=1)
    rejected: list[Rejected] = []
    noise_curves: list[NoiseCurve] = []
    strain_files: list[StrainFile] = []
    noise_blocks: list[tuple[float, float]] = []

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.spectrogram and self.spectrogram.window_samples > self.samples:
            raise ValueError("the spectrogram's window is longer than a row")
        for part in self.parts:
            if part.label not in self.classes:
                raise ValueError(f"part '{part.name}' has the label '{part.label}', which is not in classes")
            if "spectrogram" in part.arrays and not self.spectrogram:
                raise ValueError(f"part '{part.name}' holds spectrograms, but their settings are missing")
            max_row_count = max((shard.rows for shard in part.shards), default=0)
            if self.get_shard_bytes(part, max_row_count) > constants.MAX_SHARD_BYTES:
                raise ValueError(f"part '{part.name}' declares a shard over the limit of 8 GiB")
        if not 1 <= self.rows <= constants.MAX_ROWS:
            raise ValueError(f"it declares {self.rows:,} rows; the limits are 1 and {constants.MAX_ROWS:,}")
        names = Counter([part.name for part in self.parts] + [s.path for part in self.parts for s in part.shards])
        name, count = names.most_common(1)[0]
        if count > 1:
            raise ValueError(f"'{name}' is listed {count} times")
        if self.geometry and [detector.name for detector in self.geometry] != self.detectors:
            raise ValueError(f"geometry must list the detectors {self.detectors}, in that order")
        specs = self.get_param_specs()
        for part in self.parts:
            if conflicts := [name for name, spec in part.params.items() if spec != specs[name]]:
                raise ValueError(f"the parts declare the parameter '{conflicts[0]}' with different dtypes or axes")
        return self

    @model_validator(mode="after")
    def _check_noise_source(self) -> Self:
        if self.format_version < (version := constants.FORMAT_VERSIONS[self.noise_source]):
            raise ValueError(f"noise_source '{self.noise_source}' needs format_version {version}")
        if self.noise_source == "recorded":
            if not self.noise_blocks or any(end <= start for start, end in self.noise_blocks):
                raise ValueError("recorded noise needs noise_blocks, each a GPS interval [start, end] with start < end")
            for part in self.parts:
                if any(part.params.get(name) != spec for name, spec in RECORDED_NOISE_PARAMS.items()):
                    raise ValueError(f"part '{part.name}' must declare the parameters {list(RECORDED_NOISE_PARAMS)}")
        return self

    @model_validator(mode="after")
    def _apply_fallbacks(self) -> Self:
        """Fill in the fields that the file does not store."""
        vars(self)["band_hz"] = self.band_hz or fallbacks.infer_band_hz(self.recipe)
        vars(self)["parts"] = [
            part.model_copy(update={"amplitude_prior": fallbacks.infer_amplitude_prior(self.recipe, part.name)})
            if is_signal_class(part.label) and not part.amplitude_prior
            else part
            for part in self.parts
        ]
        if not self.distribution_id:
            dumped = self.model_dump(mode="json", exclude={"parts": {"__all__": {"shards"}}})
            vars(self)["distribution_id"] = fallbacks.infer_distribution_id(dumped)
        return self

    @property
    def signal_classes(self) -> list[str]:
        return [name for name in self.classes if is_signal_class(name)]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def nbytes(self) -> int:
        """The size of all arrays, without the container overhead of a few kB per shard."""
        return sum(self.get_shard_bytes(part, part.rows) for part in self.parts)

    def get_part(self, name: str) -> Part:
        for part in self.parts:
            if part.name == name:
                return part
        raise CcsnError(
            f"'{self.name}' has no part '{name}'. {format_suggestion(name, (part.name for part in self.parts))}"
        )

    def get_row_shape(self, array: str) -> tuple[int, ...]:
        """Return the shape of one row of `strain`, `signal` or `spectrogram`."""
        if array == "spectrogram" and self.spectrogram:
            return len(self.detectors), *self.spectrogram.get_image_shape(self.samples)
        return len(self.detectors), self.samples

    def get_param_specs(self, part: Part | None = None) -> dict[str, ParamSpec]:
        """Return the per-row parameters that `part` stores; by default, those that any part stores."""
        parts = [part] if part else self.parts
        return _REQUIRED_PARAMS | {name: spec for each in parts for name, spec in each.params.items()}

    def get_param_shape(self, spec: ParamSpec, row_count: int) -> tuple[int, ...]:
        return (row_count, len(self.detectors)) if spec.axes else (row_count,)

    def allocate_params(self, row_count: int, part: Part | None = None) -> dict[str, "NDArray[Any]"]:
        """Return an array for each of `get_param_specs(part)`, set to the parameter's fill value."""
        import numpy as np

        return {
            name: np.full(self.get_param_shape(spec, row_count), get_fill_value(name, spec.dtype), spec.dtype)
            for name, spec in self.get_param_specs(part).items()
        }

    def get_array_specs(self, part: Part, rows: int) -> dict[str, ArraySpec]:
        """Return every array in a shard of `part`, by its path inside the shard."""
        params = {
            f"params/{name}": ArraySpec(spec.dtype, self.get_param_shape(spec, rows))
            for name, spec in self.get_param_specs(part).items()
        }
        shapes = {name: (rows, *self.get_row_shape(name)) for name in part.arrays}
        return params | {name: ArraySpec(constants.ARRAY_DTYPE, shape) for name, shape in shapes.items()}

    def get_shard_bytes(self, part: Part, rows: int) -> int:
        return sum(spec.nbytes for spec in self.get_array_specs(part, rows).values())


def get_fill_value(param_name: str, dtype: str) -> float:
    """Return a parameter's value in the rows to which it does not apply."""
    return constants.PARAMS[param_name][1] if param_name in constants.PARAMS else constants.FILL_VALUES[dtype]


def parse_manifest(text: bytes | str, location: str) -> Manifest:
    """Validate an untrusted manifest."""
    return parse_versioned_json(text, Manifest, constants.LATEST_FORMAT_VERSION, location)
