"""The geometry of a recipe's detectors: PyCBC's, or that of interferometers that the recipe declares."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.utils.cache import Arrays, load_cached_arrays
from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_schema.utils.files import compute_file_sha256
from ccsn_signal.antenna import (
    SPEED_OF_LIGHT_M_PER_S,
    Floats,
    compute_antenna_patterns,
    compute_arrival_delays_s,
    compute_interferometer_geometry,
    convert_ra_to_longitude,
)

_SITE_RADIUS_M = 30e3  # detectors closer than this share a site, as the three of the Einstein Telescope do
MIN_RESPONSE_NORM = 1e-3  # a right-angled interferometer has 0.707


@dataclass(frozen=True)
class DetectorNetwork:
    responses: Floats  # [detectors, 3, 3]
    offsets_m: Floats  # [detectors, 3]: each detector's position relative to the point at which `start_s` is defined

    @classmethod
    def from_geometry(cls, geometry: Sequence[DetectorGeometry], own_delays: bool) -> Self:
        """Unless `own_delays`, the detectors of a site share the arrival time of the first (arXiv:2605.21310, Eq. 1).

        Delays are relative to the geocentre, or to the first detector if there is only one site.
        """
        locations_m = np.array([detector.location_m for detector in geometry])
        site = (np.linalg.norm(locations_m[:, None] - locations_m, axis=2) < _SITE_RADIUS_M).argmax(axis=1)
        origin_m = 0 if site.any() else locations_m[0]
        responses = np.array([detector.response for detector in geometry])
        return cls(responses, (locations_m if own_delays else locations_m[site]) - origin_m)

    @property
    def max_delay_s(self) -> float:
        return float(np.linalg.norm(self.offsets_m, axis=1).max()) / SPEED_OF_LIGHT_M_PER_S

    def compute_response(self, ra: Floats, dec: Floats, psi: Floats, gps_time: Floats) -> tuple[Floats, Floats]:
        """Return (F+, Fx) [rows, detectors, 2] and delays in seconds [rows, detectors], for angles and times [rows]."""
        longitude = convert_ra_to_longitude(ra, gps_time)
        patterns = compute_antenna_patterns(self.responses, longitude, dec, psi)
        return patterns, compute_arrival_delays_s(self.offsets_m, longitude, dec)


def load_geometry(recipe: Recipe) -> list[DetectorGeometry]:
    """Return the geometry of each of `recipe.detectors`."""
    geometry = []
    for name in recipe.detectors:
        if declared := recipe.interferometers.get(name):
            location_m, response = compute_interferometer_geometry(**declared.model_dump())
        else:
            location_m, response = _load_pycbc_detector(name)
        if np.linalg.norm(response) < MIN_RESPONSE_NORM:
            raise CcsnError(
                f"Detector '{name}' has a response tensor of zero, so all its signals would be zero. Choose an "
                "interferometer whose arms are not parallel; `datagen curves` lists the built-in ones."
            )
        geometry.append(DetectorGeometry(name=name, location_m=location_m.tolist(), response=response.tolist()))
    return geometry


def compute_geometry_fingerprint(detector: DetectorGeometry) -> str:
    """Hash the location to 1 m and the response to 1e-6, so that rounding differences between machines do not count."""
    values = np.r_[detector.location_m, 1e6 * np.ravel(detector.response)]
    return hashlib.sha256(np.rint(values).astype("<i8").tobytes()).hexdigest()[:16]


def _load_pycbc_detector(name: str) -> tuple[Floats, Floats]:
    def compute() -> Arrays:
        from pycbc.detector import Detector, get_available_detectors

        if name not in (available := get_available_detectors()):
            suggestion = format_suggestion(name, available)
            raise CcsnError(f"Detector '{name}' is neither in PyCBC nor under `interferometers`. {suggestion}")
        detector = Detector(name)
        return {"location_m": np.array(detector.location, float), "response": np.array(detector.response, float)}

    # On import, PyCBC adds or redefines the detectors of these files.
    config_paths = [Path(path) for path in os.environ.get("PYCBC_DETECTOR_CONFIG", "").split(":") if path]
    key = ["detector", name, [compute_file_sha256(path) for path in config_paths]]
    arrays = load_cached_arrays(key, compute, libraries=("pycbc", "lalsuite"))
    return arrays["location_m"], arrays["response"]
