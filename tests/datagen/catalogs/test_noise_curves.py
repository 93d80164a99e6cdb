"""Noise curves from PyCBC, bilby and a user's file."""

import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from ccsn_datagen.catalogs.curves.noise_curves import load_curve
from ccsn_datagen.config.detectors import CurveSpec
from ccsn_schema.utils.errors import CcsnError

GRID = (0.5, 4097, (10, 2048))
FREQUENCIES_HZ = np.arange(20, 4096) / 2
TABLE_HZ = np.geomspace(10, 2048, 300)


def compute_asd(frequencies_hz):
    return 1e-24 * (1 + (30 / frequencies_hz) ** 4 + frequencies_hz / 500)


TABLE = np.column_stack([TABLE_HZ, compute_asd(TABLE_HZ)])


def load_named_curve(name, grid=GRID):
    return load_curve(CurveSpec.model_validate(name), *grid)


@pytest.fixture
def load_file_curve(tmp_path):
    def load_file_curve(table, kind="asd", column=None, **form):
        np.savetxt(tmp_path / "curve.txt", table, **form)
        return load_curve(CurveSpec(file=str(tmp_path / "curve.txt"), kind=kind, column=column), *GRID)

    return load_file_curve


def test_pycbc_curve_is_nonzero_only_in_the_band():
    import pycbc.psd

    curve = load_named_curve("EinsteinTelescopeP1600143")
    np.testing.assert_allclose(curve.psd_per_hz, pycbc.psd.EinsteinTelescopeP1600143(4097, 0.5, 10).numpy(), rtol=1e-9)
    assert curve.sha256 is None
    assert np.flatnonzero(load_named_curve("aLIGOZeroDetHighPower", (2 / 3, 3073, (20, 1000))).psd_per_hz)[
        [0, -1]
    ].tolist() == [
        30,
        1499,
    ]


@pytest.mark.parametrize("kind", ["asd", "psd"])
def test_bilby_curve_matches_bilby(kind, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv[:1])
    from bilby.gw.detector import PowerSpectralDensity

    expected = PowerSpectralDensity(psd_file="aLIGO_ZERO_DET_high_P_psd.txt").power_spectral_density_interpolated
    curve = load_named_curve(f"aLIGO_ZERO_DET_high_P_{kind}.txt")
    # bilby interpolates linearly and we in log-log, which shows only on the flanks of a narrow line.
    error = abs(curve.psd_per_hz[20:-1] / expected(FREQUENCIES_HZ) - 1)
    assert np.quantile(error, 0.99) < 1e-3 and error.max() < 0.1


def test_cached_load_imports_neither_library():
    names = ["EinsteinTelescopeP1600143", "KAGRA_design_psd.txt"]
    load_named_curve(names[0])
    script = (
        "import sys; from ccsn_datagen.catalogs.curves.noise_curves import CurveSpec, load_curve\n"
        f"for name in {names}: load_curve(CurveSpec(name=name), *{GRID})\n"
        "print(sorted({'scipy', 'bilby', 'pycbc'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_file_variations_give_the_same_curve(load_file_curve):
    clean = load_file_curve(TABLE)
    assert len(clean.sha256) == 64 and not clean.psd_per_hz[:20].any() and clean.psd_per_hz[-1] == 0
    np.testing.assert_allclose(clean.psd_per_hz[20:-1], compute_asd(FREQUENCIES_HZ) ** 2, rtol=1e-3)
    for curve in (
        load_file_curve(TABLE ** [1, 2], "PSD"),
        load_file_curve(TABLE[::-1]),
        load_file_curve(TABLE, delimiter=";", header="Design\nf (Hz);ASD", comments="", newline="\r\n"),
        load_file_curve(np.vstack([[0, 0], [5, np.inf], TABLE, [4096, 0]])),
        load_file_curve(np.column_stack([TABLE_HZ, 3 * TABLE[:, 1], TABLE[:, 1]]), column=3),
    ):
        np.testing.assert_allclose(curve.psd_per_hz, clean.psd_per_hz, rtol=1e-12)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"kind": "psd"}, "declared as a PSD.*kind: asd"),
        (TABLE ** [1, 2], {}, "declared as an ASD.*kind: psd"),
        (TABLE * [1, 1e23], {}, "unscaled strain noise"),
        (TABLE[1:], {}, "does not cover the band"),
        (TABLE[:-1], {}, "does not cover the band"),
        (np.insert(TABLE, 1, [10.1, 0], axis=0), {}, "line 2: the curve is 0 at 10.1 Hz"),
        (np.insert(TABLE, 1, [10.1, np.nan], axis=0), {}, "line 2: the curve is nan"),
        (TABLE[:, ::-1], {}, "frequency in Hz first"),
        (TABLE[:, [0, 1, 1]], {}, "found 3 columns.*column: N"),
        (np.vstack([TABLE, TABLE]), {}, "line 301: 10 Hz is out of order"),
        (TABLE, {"header": "f  characteristic strain"}, "header has 'characteristic strain'"),
    ],
)
def test_invalid_file_error_names_the_cause(load_file_curve, table, options, message):
    with pytest.raises(CcsnError, match=message):
        load_file_curve(table, **options)


@pytest.mark.parametrize(
    ("name", "band_hz", "message"),
    [
        ("EinsteinTelescope", (10, 2048), "Did you mean 'EinsteinTelescopeP1600143'"),
        ("KAGRA_design.txt", (10, 2048), "Did you mean 'KAGRA_design_[ap]sd.txt'"),
        ("aLIGO_ZERO_DET_high_P_psd.txt", (5, 2048), "does not cover the band"),
        ("aLIGODesignSensitivityP1200087", (8.5, 2048), "runs from 9 to 8000 Hz"),
        ("AdVDesignSensitivityP1200087", (5, 2048), "does not cover the band"),
    ],
)
def test_invalid_name_error_names_the_cause(name, band_hz, message):
    with pytest.raises(CcsnError, match=message):
        load_named_curve(name, (0.5, 4097, band_hz))


def test_spec_is_stored_as_written():
    for written in ("CE_psd.txt", {"file": "/a.txt", "kind": "asd"}):
        assert CurveSpec.model_validate(written).model_dump(mode="json") == written
    with pytest.raises(ValidationError, match="kind: asd"):
        CurveSpec.model_validate({"file": "a.txt"})


@pytest.mark.parametrize("row", ["5,", ",1e-22"])
def test_empty_cell_is_reported_on_its_own_line(tmp_path, row):
    np.savetxt(tmp_path / "curve.csv", TABLE, delimiter=",", header=f"f,asd\n{row}", comments="")
    with pytest.raises(CcsnError, match="line 2: "):
        load_curve(CurveSpec(file=str(tmp_path / "curve.csv"), kind="asd"), *GRID)


def test_curves_command_lists_usable_detectors_and_curves(run):
    import pycbc.psd

    rows = {line.split()[0]: line.split()[1:] for line in run("datagen", "curves").stdout.splitlines() if line}
    assert rows["H1"] == ["PyCBC", "46.455", "-119.408"] and rows["E4"][1:] == ["40.517", "9.417"]
    assert {"E0", "B1", "U1", "lisa_psd.txt"}.isdisjoint(rows) and rows["ET_D_psd.txt"][:2] == ["bilby", "1-10000"]
    expected = pycbc.psd.CosmicExplorerP1600143(2048, 1, 10).numpy()[[100, 1000]] ** 0.5
    assert list(map(float, rows["CosmicExplorerP1600143"][2:])) == pytest.approx(expected, rel=0.01, abs=0)
