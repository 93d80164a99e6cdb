"""The units that catalogue files come in."""

import math
import re

KPC_CM = 3.0856775814913673e21
REFERENCE_CM = 10 * KPC_CM

TIME_UNITS_S = {"s": 1.0, "ms": 1e-3}
LENGTH_UNITS_CM = {"cm": 1.0, "m": 100.0, "km": 1e5, "pc": KPC_CM / 1e3, "kpc": KPC_CM, "Mpc": KPC_CM * 1e3}

# G / c^4 times the unit, in cm s^2 (CODATA 2018 G; IAU 2015 nominal solar mass parameter).
_C4 = 2.99792458e10**4
QUADRUPOLE_UNITS = {"g cm^2": 6.6743e-8 / _C4, "Msun cm^2": 1.3271244e26 / _C4, "kg m^2": 6.6743e-8 * 1e7 / _C4}


def parse_length_cm(unit: str) -> float:
    """Convert a `strain_unit` such as '10 kpc' or 'cm' to cm. A file's value times it is strain times distance."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:[eE][+-]?\d+)?)?\s*([a-zA-Z]+)\s*", unit)
    length = float(match[1] or 1) * LENGTH_UNITS_CM.get(match[2], 0.0) if match else 0.0
    if not 0 < length < math.inf:
        raise ValueError(
            f"found '{unit}'. Give the distance at which the file holds the strain, such as '10 kpc', or 'cm' for "
            f"strain times distance. Units: {', '.join(LENGTH_UNITS_CM)}."
        )
    return length
