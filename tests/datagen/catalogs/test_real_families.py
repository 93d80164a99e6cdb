"""The six published families against optimal SNRs that were computed independently of these readers."""

import subprocess
import sys

import numpy as np
import pytest

from ccsn_datagen.catalogs.load import load_family
from ccsn_datagen.catalogs.polarization import compute_polarization_weights
from ccsn_datagen.catalogs.waveform import CropSettings

NO_CROP = CropSettings(4096, None, 0.25, 0.25)
EQUATOR = np.pi / 2
OTT = "s27WHW02_LS220_j0_rx3_full_cc_fheat1.05_HlmD"
COUNTS = {
    "dimmelmeier2008": (136, 136),
    "andresen2019": (6, 3),
    "kuroda2016": (2, 2),
    "mueller2012": (1, 1),
    "ott2013": (1, 1),
    "vartanyan2023": (8, 3),
}

pytestmark = pytest.mark.usefixtures("catalog_dir")


def compute_et_snrs(waveform, inclination):
    """SNR of (h+, hx) at 10 kpc in one ET-D interferometer with antenna factor 1, over 10-2048 Hz."""
    import pycbc.psd

    psd = pycbc.psd.EinsteinTelescopeP1600143(16385, 1 / 8, 10).numpy()
    strain = compute_polarization_weights(waveform.kind, [inclination], [0])[0] @ waveform.basis * 1e-22
    spectrum = np.fft.rfft(strain, 8 * 4096)[:, psd > 0] / 4096
    return np.sqrt(4 / 8 * (abs(spectrum) ** 2 / psd[psd > 0]).sum(axis=1))


@pytest.mark.parametrize(
    ("family", "name", "keep_s", "inclination", "plus", "cross"),
    [
        ("dimmelmeier2008", "signal_s15a2o05_ls", None, EQUATOR, 486, 0),
        ("dimmelmeier2008", "signal_s15a2o09_ls", None, EQUATOR, 795, 0),
        ("dimmelmeier2008", "signal_s15a3o15_ls", None, EQUATOR, 912, 0),
        ("andresen2019", "And1815fr1kpc_equ", None, 0, 63.8, 47.3),
        ("andresen2019", "And1815fr1kpc_pol", None, 0, 78.5, 79.3),
        ("andresen2019", "And1815nr1kpc_equ", None, 0, 41.2, 30.4),
        ("andresen2019", "And1815r1kpc_equ", None, 0, 24.2, 18.3),
        ("kuroda2016", "KURODA_SFHX_H_resampled", None, 0, 232, 173),
        ("kuroda2016", "KURODA_TM1_H_resampled", None, 0, 140, 137),
        ("mueller2012", "MuellerL15_example_inj", None, 0, 58.5, 65.6),
        ("ott2013", OTT, None, 0, 88.2, 76.6),
        ("ott2013", OTT, None, EQUATOR, 144, 83.2),
        ("vartanyan2023", "11_strains_y", None, 0, 81.0, 72.7),
        ("vartanyan2023", "11_strains_y", 0.98, 0, 78.2, 69.0),
        ("vartanyan2023", "9a_strains_x", None, 0, 15.9, 12.5),
        ("vartanyan2023", "9b_strains_x", None, 0, 22.3, 14.8),
    ],
)
def test_snrs_match_reference_values(family, name, keep_s, inclination, plus, cross):
    waveforms = {
        waveform.name: waveform for waveform in load_family(family, {}, CropSettings(4096, keep_s, 0.25, 0.25))
    }
    assert compute_et_snrs(waveforms[name], inclination) == pytest.approx([plus, cross], rel=0.02)


@pytest.mark.parametrize("family", COUNTS)
def test_simulation_counts_and_tapered_ends(family, caplog):
    waveforms = load_family(family, {}, NO_CROP)
    assert (len(waveforms), len({waveform.simulation for waveform in waveforms})) == COUNTS[family]
    for waveform in waveforms:
        assert abs(waveform.basis[:, [0, -1]]).max() < 1e-4 * abs(waveform.basis).max()
    assert not caplog.records


def test_andresen_tails_from_another_model_are_cut():
    notes = {waveform.name: waveform.notes for waveform in load_family("andresen2019", {}, NO_CROP)}
    assert notes["And1815nr1kpc_pol"][0].startswith("cut 320 rows from line 655")
    assert notes["And1815r1kpc_equ"][0].startswith("cut 232 rows from line 743")


def test_cached_load_imports_no_slow_library():
    for family in COUNTS:
        load_family(family, {}, NO_CROP)
    script = (
        "import sys; from ccsn_datagen.catalogs.load import CropSettings, load_family\n"
        f"for family in {list(COUNTS)}: load_family(family, {{}}, {NO_CROP})\n"
        "print(sorted({'scipy', 'requests', 'pycbc', 'h5py'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("family", "name", "labels", "bounce_s"),
    [
        ("dimmelmeier2008", "signal_s11a2o09_shen", (11.2, "Shen", "a2o09"), 0.05),
        ("dimmelmeier2008", "signal_e20b_ls", (20, "LS180", "b"), 0.05),
        ("andresen2019", "And1815fr1kpc_equ", (15, None, "fast"), -0.01141059),
        ("kuroda2016", "KURODA_SFHX_H_resampled", (15, "SFHx", None), 0),
        ("mueller2012", "MuellerL15_example_inj", (15, None, None), 0),
        ("ott2013", OTT, (27, "LS220", "none"), 0.0114),
        ("vartanyan2023", "11_strains_y", (11, None, None), -0.020081359),
    ],
)
def test_labels_and_bounce_times(family, name, labels, bounce_s):
    waveforms = {waveform.name: waveform for waveform in load_family(family, {}, NO_CROP)}
    assert tuple(map(waveforms[name].labels.get, ("progenitor_mass_msun", "equation_of_state", "rotation"))) == labels
    assert waveforms[name].bounce_s == pytest.approx(bounce_s)
    assert all("progenitor_mass_msun" in waveform.labels for waveform in waveforms.values())
