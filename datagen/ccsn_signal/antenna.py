"""Antenna patterns and arrival delays in the long-wavelength limit, in Earth-fixed Cartesian coordinates."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SPEED_OF_LIGHT_M_PER_S = 299_792_458.0

# Greenwich mean sidereal time advances uniformly from its value at one epoch. PyCBC uses the same epoch.
_EPOCH_GPS_S = 1126259462.0
_EPOCH_SIDEREAL_ANGLE_RAD = 2.4565223263640887
_SIDEREAL_DAY_S = 86164.09053

_WGS84_EQUATORIAL_RADIUS_M = 6_378_137.0
_WGS84_POLAR_RADIUS_M = 6_356_752.314


def convert_ra_to_longitude(ra: Floats, gps_time: Floats) -> Floats:
    """Return the Earth-fixed longitude of a right ascension at a GPS time, in radians. [rows] -> [rows]."""
    return ra - _EPOCH_SIDEREAL_ANGLE_RAD - 2 * np.pi * (gps_time - _EPOCH_GPS_S) / _SIDEREAL_DAY_S


def _compute_direction(longitude: Floats, latitude: Floats) -> Floats:
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1)


def _compute_west_direction(longitude: Floats) -> Floats:
    return np.stack([np.sin(longitude), -np.cos(longitude), np.zeros_like(longitude)], -1)


def compute_antenna_patterns(responses: Floats, longitude: Floats, dec: Floats, psi: Floats) -> Floats:
    """Return (F+, Fx), [rows, detectors, 2], from response tensors [detectors, 3, 3] and angles in radians [rows].

    The polarization axes X and Y are those of Anderson et al. 2001, Eqs. B4-B7.
    """
    west = _compute_west_direction(longitude)
    axes = (west + 1j * np.cross(west, _compute_direction(longitude, dec))) * np.exp(-1j * psi)[:, None]  # X + iY
    pattern = np.einsum("ri,dij,rj->rd", axes, responses, axes)  # (X.D.X - Y.D.Y) + 2i X.D.Y
    return np.stack([pattern.real, pattern.imag], axis=2)


def compute_arrival_delays_s(offsets_m: Floats, longitude: Floats, dec: Floats) -> Floats:
    """Return -r.n / c, [rows, detectors], for detectors at offsets r [detectors, 3] and n towards the source.

    A detector nearer to the source has the smaller delay. arXiv:2601.01376, Eq. 4 has the opposite sign.
    """
    return -np.einsum("ri,di->rd", _compute_direction(longitude, dec), offsets_m / SPEED_OF_LIGHT_M_PER_S)


def compute_interferometer_geometry(
    latitude_deg: float, longitude_deg: float, x_arm_azimuth_deg: float, y_arm_azimuth_deg: float, elevation_m: float
) -> tuple[Floats, Floats]:
    """Return the vertex location in metres [3] and the response tensor (x x - y y) / 2 [3, 3].

    Coordinates are geodetic (WGS 84). The arms x and y are horizontal, with azimuths from north through east.
    """
    latitude, longitude = np.radians([latitude_deg, longitude_deg])
    up, west = _compute_direction(longitude, latitude), _compute_west_direction(longitude)
    north = np.cross(west, up)
    squared_radii = np.square([_WGS84_EQUATORIAL_RADIUS_M, _WGS84_EQUATORIAL_RADIUS_M, _WGS84_POLAR_RADIUS_M])
    location_m = squared_radii * up / np.sqrt(squared_radii @ up**2) + elevation_m * up
    x, y = (
        np.cos(angle) * north - np.sin(angle) * west for angle in np.radians([x_arm_azimuth_deg, y_arm_azimuth_deg])
    )
    return location_m, (np.outer(x, x) - np.outer(y, y)) / 2
