"""`datagen curves`: the detectors and noise curves that a recipe can name."""

from collections.abc import Iterator
from pathlib import Path

import click

from ccsn_datagen.cli.options import recipes_option
from ccsn_datagen.utils.libraries import require_libraries
from ccsn_schema.utils.console import print_table
from ccsn_schema.utils.errors import CcsnError


@click.command("curves")
@recipes_option
def list_curves(recipes: Path | None) -> None:
    """List the detectors and noise curves that a recipe can name."""
    require_libraries(("pycbc", "lalsuite"), "datagen curves")
    print_table(("detector", "from", "latitude (deg)", "longitude (deg)"), _build_detector_rows(recipes))
    click.echo()
    print_table(("noise curve", "from", "range (Hz)", "ASD at 100 Hz", "ASD at 1 kHz"), list(_build_curve_rows()))
    click.echo(
        "\nASDs are in 1/sqrt(Hz). Declare other detectors under `interferometers:`, and give other curves as "
        "{file: PATH, kind: asd}."
    )


def _build_detector_rows(recipes: Path | None) -> list[tuple[str, ...]]:
    import numpy as np
    from pycbc.detector import Detector, get_available_detectors

    from ccsn_datagen.config.loader import load_registry
    from ccsn_datagen.injection.geometry import MIN_RESPONSE_NORM

    sites = {
        detector.name: ("PyCBC", np.degrees(detector.latitude), np.degrees(detector.longitude))
        for detector in map(Detector, get_available_detectors())
        if np.linalg.norm(detector.response) >= MIN_RESPONSE_NORM
    }
    for name, spec in load_registry(recipes).defaults["interferometers"].items():
        sites[name] = ("interferometers", spec["latitude_deg"], spec["longitude_deg"])
    return [
        (name, origin, f"{latitude_deg:.3f}", f"{longitude_deg:.3f}")
        for name, (origin, latitude_deg, longitude_deg) in sorted(sites.items())
    ]


def _build_curve_rows() -> Iterator[tuple[str, ...]]:
    """Yield a row for each library curve that a recipe could use between 100 Hz and 1 kHz."""
    from ccsn_datagen.catalogs.curves import noise_curves
    from ccsn_datagen.catalogs.readers.text_tables import read_table
    from ccsn_datagen.config.detectors import CurveSpec

    bilby_paths = noise_curves.find_bilby_curves()
    for name in [*noise_curves.list_pycbc_curves(), *bilby_paths]:
        try:
            asd = noise_curves.load_curve(CurveSpec(name=name), 100, 11, (100, 1100)).psd_per_hz ** 0.5
        except CcsnError:
            continue  # A space-based detector, or one component of a noise budget.
        range_hz = noise_curves.get_pycbc_range_hz(name)
        if name in bilby_paths:
            frequencies_hz = read_table(bilby_paths[name], [True, True]).values[:, 0]
            range_hz = frequencies_hz.min(), frequencies_hz.max()
        range_text = f"{range_hz[0]:.5g}-{range_hz[1]:.5g}" if range_hz else "analytic"
        yield name, "bilby" if name in bilby_paths else "PyCBC", range_text, f"{asd[1]:.2e}", f"{asd[10]:.2e}"
