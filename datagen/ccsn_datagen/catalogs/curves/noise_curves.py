"""Noise curves: PyCBC's models, the files that bilby ships, or a user's table."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ccsn_datagen.catalogs.curves.curve_tables import Floats, check_band_coverage, check_level, read_tabulated_psd
from ccsn_datagen.config.detectors import CurveSpec
from ccsn_datagen.utils.cache import Arrays, load_cached_arrays
from ccsn_schema.utils.errors import CcsnError, format_suggestion
from ccsn_schema.utils.files import compute_file_sha256

# Many of PyCBC's curves are LALSimulation's tables, which it extrapolates silently: the aLIGO design ASD falls to 1e-27
# at 8 Hz. These are the frequency ranges of those tables in Hz, selected by the first pattern that a name contains.
_TABLE_RANGES_HZ = {
    "P1600143|T180004[24]|O4IntermediateT1800545": (5, 5000),
    r"AdV.*[PT]\d{7}": (10, 10_000),
    r"KAGRA.*T\d{7}": (1.01, 10_000),
    "140MpcT1800545": (10.25, 5000),
    "T1800545": (9, 4995),
    "P1200087": (9, 8000),
    "GWINC": (9, 8192),
}


@dataclass(frozen=True, eq=False)
class SampledPsd:
    """A one-sided power spectral density on a frequency grid: positive inside the band and zero outside."""

    name: str
    sha256: str | None  # Of a user's file.
    psd_per_hz: Floats


def load_curve(spec: CurveSpec, delta_f_hz: float, bin_count: int, band_hz: tuple[float, float]) -> SampledPsd:
    """Sample a curve at the frequencies k * delta_f_hz, k < bin_count, that satisfy band_hz[0] <= f < band_hz[1]."""
    frequencies_hz = np.arange(bin_count, dtype=np.float64) * delta_f_hz
    in_band = (band_hz[0] <= frequencies_hz) & (frequencies_hz < band_hz[1])
    if band_hz[0] <= 0 or not in_band.any():
        raise CcsnError(f"The band {band_hz[0]:g}-{band_hz[1]:g} Hz must start above 0 and hold some frequencies.")
    psd = np.zeros(bin_count)
    if spec.name:
        psd[in_band] = _load_library_psd(spec.name, delta_f_hz, frequencies_hz[in_band])
        return SampledPsd(spec.name, None, psd)
    path = Path(spec.file or "")
    if not path.is_file():
        raise CcsnError(f"There is no noise curve file {path}. Paths are relative to the recipe file.")
    psd[in_band] = read_tabulated_psd(path, spec.kind == "asd", spec.column, frequencies_hz[in_band])
    return SampledPsd(path.name, compute_file_sha256(path), psd)


def find_bilby_curves() -> dict[str, Path]:
    """Return the files that bilby ships and labels as ASD or PSD, by name, without importing bilby."""
    package = find_spec("bilby")
    if package is None or package.origin is None:
        return {}
    paths = Path(package.origin).parent.glob("gw/detector/noise_curves/*_[ap]sd.txt")
    return {path.name: path for path in sorted(paths)}


def list_pycbc_curves() -> list[str]:
    import pycbc.psd

    return sorted(pycbc.psd.get_lalsim_psd_list())


def get_pycbc_range_hz(name: str) -> tuple[float, float] | None:
    """Return the frequency range of the table behind a PyCBC curve, or None for an analytic model."""
    return next((range_hz for pattern, range_hz in _TABLE_RANGES_HZ.items() if re.search(pattern, name)), None)


def _load_library_psd(name: str, delta_f_hz: float, frequencies_hz: Floats) -> Floats:
    """Return a named curve from the cache, so that a machine with a copy of the cache needs neither library."""
    is_bilby_curve = name.endswith(".txt")
    first_bin, last_bin = (round(frequency / delta_f_hz) for frequency in frequencies_hz[[0, -1]])

    def compute_psd() -> Arrays:
        if name not in (find_bilby_curves() if is_bilby_curve else list_pycbc_curves()):
            suggestion = format_suggestion(name, [*list_pycbc_curves(), *find_bilby_curves()])
            raise CcsnError(
                f"There is no PyCBC or bilby noise curve '{name}'. {suggestion} `datagen curves` lists them. For your "
                "own file, write {file: PATH, kind: asd} or kind: psd."
            )
        if is_bilby_curve:
            return {
                "psd": read_tabulated_psd(find_bilby_curves()[name], name.endswith("_asd.txt"), None, frequencies_hz)
            }
        import pycbc.psd

        # PyCBC zeroes the last bin and may zero the one at the cutoff, so both lie outside the band.
        psd = pycbc.psd.from_string(name, last_bin + 2, delta_f_hz, (first_bin - 0.5) * delta_f_hz)
        return {"psd": psd.numpy()[first_bin : last_bin + 1]}

    libraries = ("bilby",) if is_bilby_curve else ("pycbc", "lalsuite")
    psd: Floats = load_cached_arrays(["psd", name, delta_f_hz, first_bin, last_bin], compute_psd, libraries)["psd"]
    if not is_bilby_curve and (range_hz := get_pycbc_range_hz(name)):
        check_band_coverage(f"Noise curve {name}", range_hz, (frequencies_hz[0], frequencies_hz[-1]))
    check_level(f"Noise curve {name}", frequencies_hz, psd)
    return psd
