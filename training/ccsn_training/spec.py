"""The description of the data that a model is valid for, and the comparison of two such descriptions."""

from itertools import combinations
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from ccsn_schema.format import constants
from ccsn_schema.format.manifest import (
    DetectorGeometry,
    FrozenModel,
    Manifest,
    NoiseCurve,
    Spectrogram,
    is_signal_class,
)
from ccsn_schema.utils.errors import CcsnError

MAX_CLASSES = 1000
ET_DETECTORS = ("E1", "E2", "E3")
CURVE_POINTS = 32
SPEED_OF_LIGHT_M_PER_S = 299_792_458.0
EARTH_DIAMETER_M = 12.756e6
MAX_ASD_RATIO = 1.25
"""Noise curves are equivalent if their ratio varies by at most this factor over detectors and frequencies."""
MAX_RESPONSE_ERROR = 0.02
MAX_BASELINE_ERROR_M = 20e3
"""A tenth of the shortest wavelength at 1500 Hz. It exceeds the 10 km between the vertices of the ET triangle."""


class CurveSummary(FrozenModel):
    """A noise curve, reduced to its median ASD (1/sqrt(Hz)) in `CURVE_POINTS` log-spaced intervals of the band."""

    name: str
    asd: tuple[Annotated[float, Field(gt=0)], ...] = Field(min_length=CURVE_POINTS, max_length=CURVE_POINTS, repr=False)

    @classmethod
    def from_curve(cls, curve: NoiseCurve, band_hz: tuple[float, float]) -> Self:
        psd = np.array(curve.psd_per_hz)
        (bins,) = np.nonzero(psd > 0)
        log_psd = np.interp(_space_logarithmically(band_hz, 9), bins * curve.delta_f_hz, np.log(psd[bins]))
        return cls(name=curve.name, asd=tuple(float(f"{asd:.4g}") for asd in np.exp(np.median(log_psd, axis=1) / 2)))


def _space_logarithmically(band_hz: tuple[float, float], count: int) -> NDArray[np.float64]:
    """Return `count` frequencies in each interval of a `CurveSummary`, [CURVE_POINTS, count]."""
    edges = np.geomspace(max(band_hz[0], band_hz[1] / 4096), band_hz[1], 2 * CURVE_POINTS * count + 1)
    return edges[1::2].reshape(CURVE_POINTS, count)


class DataSpec(FrozenModel):
    """The fields of a dataset's manifest that a model depends on. It is stored as `data` in run.json.

    `band_hz`, `noise_curves` (by detector) and `geometry` are empty where unknown, and are then not compared.
    """

    detectors: tuple[str, ...] = Field(min_length=1, max_length=constants.MAX_DETECTORS)
    sample_rate_hz: float = Field(gt=0)
    samples: int = Field(ge=1, le=constants.MAX_SAMPLES)
    classes: tuple[str, ...] = Field(default=(constants.NOISE, "signal", constants.GLITCH), max_length=MAX_CLASSES)
    spectrogram: Spectrogram | None = None
    band_hz: tuple[float, float] | None = None
    noise_source: Literal["gaussian", "recorded"] = "gaussian"
    noise_curves: dict[str, CurveSummary] = Field(default_factory=dict)
    geometry: tuple[DetectorGeometry, ...] = ()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.band_hz and not 0 <= self.band_hz[0] < self.band_hz[1]:
            raise ValueError(f"band_hz is {list(self.band_hz)}, but must be two ascending frequencies")
        if self.noise_curves and not (self.band_hz and set(self.noise_curves) == set(self.detectors)):
            raise ValueError("noise_curves needs band_hz, and one entry for each detector")
        if self.geometry and tuple(each.name for each in self.geometry) != self.detectors:
            raise ValueError("geometry must list the detectors in order")
        return self

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        if len(manifest.classes) > MAX_CLASSES:
            raise CcsnError(f"'{manifest.name}' has {len(manifest.classes):,} classes; the limit is {MAX_CLASSES:,}.")
        curves = {
            detector: CurveSummary.from_curve(curve, manifest.band_hz)
            for curve in manifest.noise_curves
            for detector in curve.detectors
            if manifest.band_hz and max(curve.psd_per_hz, default=0) > 0
        }
        fields = {name: getattr(manifest, name) for name in cls.model_fields}
        return cls(**fields | {"noise_curves": curves if set(curves) == set(manifest.detectors) else {}})

    def __str__(self) -> str:
        return f"{' '.join(self.detectors)}, {self.samples:,} samples at {self.sample_rate_hz:.10g} Hz"

    @property
    def signal_labels(self) -> tuple[int, ...]:
        """The indices of the classes that are supernovae."""
        return tuple(index for index, name in enumerate(self.classes) if is_signal_class(name))

    @property
    def is_triangle(self) -> bool:
        """Whether the detectors are one triangle and nothing else."""
        return len(self.detectors) == 3 and bool(self.find_triangle())

    def find_triangle(self) -> list[int]:
        """Return the indices of three colocated detectors whose responses sum to zero, or an empty list."""
        if not self.geometry:
            indices = [index for index, name in enumerate(self.detectors) if name in ET_DETECTORS]
            return indices if len(indices) == 3 else []
        baselines_m, overlaps = self._compute_geometry_invariants()
        for triple in combinations(range(len(self.detectors)), 3):
            block = np.ix_(triple, triple)
            if baselines_m[block].max() < 2 * MAX_BASELINE_ERROR_M and overlaps[block].sum() < MAX_RESPONSE_ERROR**2:
                return list(triple)
        return []

    def compute_max_delays_s(self) -> list[float]:
        """Return each detector's light travel time to the first; without `geometry`, that across the Earth."""
        if not self.geometry:
            return [0.0] + [EARTH_DIAMETER_M / SPEED_OF_LIGHT_M_PER_S] * (len(self.detectors) - 1)
        return (self._compute_geometry_invariants()[0][0] / SPEED_OF_LIGHT_M_PER_S).tolist()

    def interpolate_asd(self, frequencies_hz: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each detector's ASD relative to the largest, [frequencies, detectors]; ones if it is unknown."""
        if not (self.noise_curves and self.band_hz):
            return np.ones((len(frequencies_hz), len(self.detectors)))
        nodes_hz = _space_logarithmically(self.band_hz, 1)[:, 0]
        log_asd = np.stack([np.interp(frequencies_hz, nodes_hz, curve) for curve in self._get_log_asd()], axis=1)
        return np.exp(log_asd - log_asd.max(axis=1, keepdims=True))

    @property
    def has_null_stream(self) -> bool:
        """Whether signals cancel in the unweighted sum of the channels."""
        return self._find_null_stream_violation() is None

    def check_null_stream(self, subject: str) -> None:
        """Raise `CcsnError` unless `has_null_stream`, which `subject` requires."""
        if violation := self._find_null_stream_violation():
            raise CcsnError(
                f"{subject} needs the null stream of a triangle with one noise curve, such as E1, E2 and E3, but "
                f"{violation}."
            )

    def find_mismatch(self, other: "DataSpec") -> tuple[str, str] | None:
        """Describe both sides of the first difference that makes a model of this data invalid for `other`."""
        if any(getattr(self, name) != getattr(other, name) for name in ("detectors", "sample_rate_hz", "samples")):
            return str(self), str(other)
        if self.band_hz and other.band_hz and self.band_hz != other.band_hz:
            return format_band(self.band_hz), format_band(other.band_hz)
        if self.geometry and other.geometry:
            errors = np.abs(np.subtract(self._compute_geometry_invariants(), other._compute_geometry_invariants()))
            if errors[0].max() > MAX_BASELINE_ERROR_M or errors[1].max() > MAX_RESPONSE_ERROR:
                return "the detector geometry of its training data", (
                    f"another geometry (baselines differ by up to {errors[0].max() / 1e3:,.0f} km, "
                    f"and overlaps of the responses by {errors[1].max():.2f})"
                )
        if self.noise_source == "recorded":
            return None
        if other.noise_source == "recorded":
            return "Gaussian noise of a known spectrum", "recorded noise"
        if self.noise_curves and other.noise_curves:
            ratio = np.exp(np.ptp(self._get_log_asd() - other._get_log_asd()))  # whitening removes a common factor
            if ratio > MAX_ASD_RATIO:
                return f"the noise curves {self._format_curves()}", (
                    f"the noise curves {other._format_curves()}, whose ratio to those varies by a factor of {ratio:.3g}"
                )
        return None

    def _find_null_stream_violation(self) -> str | None:
        if not self.is_triangle:
            return f"the responses of {' '.join(self.detectors)} do not sum to zero"
        if self.noise_source == "recorded":
            return "the noise is recorded, so each channel has its own spectrum"
        if self.noise_curves and (ratio := np.exp(np.ptp(self._get_log_asd(), axis=0).max())) > MAX_ASD_RATIO:
            return f"the ASDs of {self._format_curves()} differ by a factor of up to {ratio:.3g}"
        return None

    def _get_log_asd(self) -> NDArray[np.float64]:
        return np.log([self.noise_curves[name].asd for name in self.detectors])

    def _format_curves(self) -> str:
        return ", ".join(dict.fromkeys(curve.name for curve in self.noise_curves.values()))

    def _compute_geometry_invariants(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the distances (m) and inner products of the responses, [D, D]: moving the whole network keeps both."""
        locations_m = np.array([each.location_m for each in self.geometry])
        responses = np.array([each.response for each in self.geometry]).reshape(-1, 9)
        return np.linalg.norm(locations_m[:, None] - locations_m, axis=2), responses @ responses.T


def format_band(band_hz: tuple[float, float]) -> str:
    return f"the band {band_hz[0]:.6g}-{band_hz[1]:.6g} Hz"


EINSTEIN_TELESCOPE = DataSpec(detectors=ET_DETECTORS, sample_rate_hz=4096, samples=6144, band_hz=(10, 2048))
