"""Conversion of a table's columns to basis series of strain at 10 kpc."""

import numpy as np
from scipy.interpolate import make_interp_spline

from ccsn_datagen.catalogs.polarization import Floats
from ccsn_datagen.config.catalog.columns import COMPONENTS, MODES, TENSOR_DERIVATIVES
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_datagen.config.catalog.units import QUADRUPOLE_UNITS, REFERENCE_CM, parse_length_cm
from ccsn_schema.utils.errors import CcsnError

# Published peaks of strain times distance run from about 1 cm to about 1,000 cm.
PEAK_RANGE_CM = (1e-2, 1e4)
_COMMON_UNITS = ("cm", "m", "km", "10 kpc", "1 kpc", "1 Mpc")

Columns = dict[str, Floats]


def compute_strain_basis(columns: Columns, times_s: Floats, spec: CatalogSpec) -> tuple[Floats, list[str]]:
    """Return strain at 10 kpc [k, rows] in the basis of `spec.kind` (see `polarization`), and notes on assumptions."""
    if spec.quantity == "polarisations":
        basis, notes = _stack_polarizations(columns, spec)
    elif spec.quantity == "modes":
        basis, notes = _stack_modes(columns)
    else:
        basis, notes = _stack_tensor(columns, times_s, spec)
    unit_cm = (
        QUADRUPOLE_UNITS[spec.quadrupole_unit] if spec.quadrupole_unit else parse_length_cm(spec.strain_unit or "")
    )
    return basis * (unit_cm / REFERENCE_CM), notes


def _stack_polarizations(columns: Columns, spec: CatalogSpec) -> tuple[Floats, list[str]]:
    plus = columns["hplus"]
    if spec.kind == "axisymmetric":
        return plus[None], ["taken as axisymmetric, seen from the equator"]
    return np.stack([plus, columns.get("hcross", 0 * plus)]), [] if "hcross" in columns else ["hx taken as zero"]


def _stack_modes(columns: Columns) -> tuple[Floats, list[str]]:
    modes = {
        m: columns[f"re_{name}"] + 1j * columns.get(f"im_{name}", 0.0)
        for m, name in MODES.items()
        if f"re_{name}" in columns
    }
    notes = [] if -2 in modes else ["negative m from the symmetry of a mass quadrupole"]
    ordered = [modes[m] if m in modes else (-1) ** m * modes[-m].conj() for m in MODES]
    return np.stack([part for mode in ordered for part in (mode.real, mode.imag)]), notes


def _stack_tensor(columns: Columns, times_s: Floats, spec: CatalogSpec) -> tuple[Floats, list[str]]:
    """Return the symmetric part of A, or of the quadrupole moment's second derivative (per second squared)."""
    name = spec.quantity
    halves = [(columns[f"{name}_{pair}"], columns.get(f"{name}_{pair[::-1]}")) for pair in COMPONENTS]
    tensor = np.stack([upper if lower is None else (upper + lower) / 2 for upper, lower in halves])
    notes = ["symmetrised"] if f"{name}_yx" in columns else []
    if order := TENSOR_DERIVATIVES[name]:
        tensor = make_interp_spline(times_s, tensor, k=5, axis=1)(times_s, nu=order)
        notes.append(f"differentiated {'once' if order == 1 else 'twice'}")
    return tensor, notes


def check_amplitude(location: str, peak: float, spec: CatalogSpec) -> None:
    """Reject a peak strain at 10 kpc that is orders of magnitude from any supernova's, naming the likely unit."""
    peak_cm = peak * REFERENCE_CM
    if peak == 0:
        raise CcsnError(
            f"{location}: the strain is zero throughout. Check `columns`, and that enough digits were saved."
        )
    if PEAK_RANGE_CM[0] <= peak_cm <= PEAK_RANGE_CM[1]:
        return
    key = "quadrupole_unit" if spec.quadrupole_unit else "strain_unit"
    declared = getattr(spec, key)
    units = (
        QUADRUPOLE_UNITS
        if spec.quadrupole_unit
        else {unit: parse_length_cm(unit) for unit in (*_COMMON_UNITS, declared)}
    )
    peaks_cm = {unit: peak_cm * (size / units[declared]) for unit, size in units.items()}
    likely = [unit for unit, value in peaks_cm.items() if PEAK_RANGE_CM[0] <= value <= PEAK_RANGE_CM[1]]
    remedy = f"{key} is probably '{likely[0]}'" if likely else f"Check {key} and `columns`"
    raise CcsnError(
        f"{location}: with {key} '{declared}', the strain at 10 kpc peaks at {peak:.2g}. Supernovae give "
        f"{PEAK_RANGE_CM[0] / REFERENCE_CM:.0e} to {PEAK_RANGE_CM[1] / REFERENCE_CM:.0e}. {remedy}."
    )
