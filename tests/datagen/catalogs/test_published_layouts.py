"""Every kind of data, and each layout that has no real file here, on a rotating bar."""

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ccsn_datagen.catalogs.load import load_family
from ccsn_datagen.catalogs.polarization import compute_polarization_weights, get_used_angles
from ccsn_datagen.catalogs.waveform import CropSettings
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_schema.utils.errors import CcsnError

CROP = CropSettings(4096, None, 0, 0)
G_OVER_C4, SOLAR_MASS_G, TEN_KPC_CM = 8.2627e-50, 1.9884e33, 3.0857e22
OMEGA, INERTIA_G_CM2 = 2 * np.pi * 100, 1e44
AMPLITUDE_CM = 2 * G_OVER_C4 * INERTIA_G_CM2 * OMEGA**2
TIMES_S = np.arange(1001) / 10_000
UPPER = ([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2])
PAIRS = ["xx", "xy", "xz", "yy", "yz", "zz"]
INCLINATION, AZIMUTH = np.random.default_rng(0).uniform(0, [[np.pi], [2 * np.pi]], (2, 6))


def compute_moment(order):
    """A time derivative of I n_i n_j, in g cm^2, for a bar along n = (cos Omega t, sin Omega t, 0): [times, 3, 3]."""
    rotating = (2j * OMEGA) ** order * np.exp(2j * OMEGA * TIMES_S)
    constant = np.diag([1, 1, 0]) * (order == 0)
    return INERTIA_G_CM2 / 2 * (constant + (rotating[:, None, None] * [[1, -1j, 0], [-1j, -1, 0], [0, 0, 0]]).real)


def assert_matches_bar(waveform):
    """The closed form: h+ goes as (1 + cos^2 i) cos(2 Omega t), and hx as 2 cos i sin(2 Omega t)."""
    phase = 2 * (OMEGA * np.arange(20, 380) / 4096 - AZIMUTH[:, None])
    cos = np.cos(INCLINATION)[:, None]
    expected = -AMPLITUDE_CM / TEN_KPC_CM * 1e22 * np.stack([(1 + cos**2) * np.cos(phase), 2 * cos * np.sin(phase)], 1)
    strain = compute_polarization_weights(waveform.kind, INCLINATION, AZIMUTH) @ waveform.basis[:, 20:380]
    np.testing.assert_allclose(strain, expected, atol=3e-3 * abs(expected).max())
    assert get_used_angles(waveform.kind) == (True, True)


@pytest.fixture
def make_family_path(tmp_path, monkeypatch):
    """The path of a new file in a family's directory."""
    monkeypatch.setenv("CCSN_CATALOG_DIR", str(tmp_path))

    def make_family_path(family, name):
        (tmp_path / family).mkdir(exist_ok=True)
        return tmp_path / family / name

    return make_family_path


def load_declared_waveform(path, table, columns, header="", **layout):
    np.savetxt(path, np.column_stack([TIMES_S, table]), header=header)
    spec = CatalogSpec(files=str(path), mechanism="rotational", columns=["time", *columns], time_unit="s", **layout)
    return load_family("bar", {"bar": spec}, CROP)[0]


def test_radice_layout(make_family_path):
    moments = [compute_moment(order)[:, *UPPER] / SOLAR_MASS_G for order in (0, 1)]
    np.savetxt(make_family_path("radice2019", "s9.dat"), np.column_stack([TIMES_S, *moments]))
    make_family_path("radice2019", "README.txt").write_text("About these files")
    (waveform,) = load_family("radice2019", {}, CROP)
    assert_matches_bar(waveform)


@pytest.mark.parametrize(("family", "start_s"), [("powell2019", 0), ("powell2020", 0.4)])
def test_powell_layout(make_family_path, family, start_s):
    asymmetric = G_OVER_C4 * compute_moment(2) + 5 * np.array([[0, 1, 2], [-1, 0, 3], [-2, -3, 0]])
    np.savetxt(
        make_family_path(family, "m.dat"),
        np.column_stack([np.arange(1001), TIMES_S + start_s, asymmetric.reshape(-1, 9)]),
    )
    assert_matches_bar(load_family(family, {}, CROP)[0])


@pytest.mark.parametrize(("name", "order"), [("q", 0), ("qdot", 1), ("qddot", 2)])
def test_quadrupole_moment(tmp_path, name, order):
    table, columns = compute_moment(order)[:, *UPPER], [f"{name}_{pair}" for pair in PAIRS]
    assert_matches_bar(load_declared_waveform(tmp_path / "q.dat", table, columns, quadrupole_unit="g cm^2"))
    with pytest.raises(CcsnError, match=r"quadrupole_unit is probably 'g cm\^2'"):
        load_declared_waveform(tmp_path / "q.dat", table, columns, quadrupole_unit="Msun cm^2")
    with pytest.raises(CcsnError, match="header has 'Iyy'"):
        load_declared_waveform(
            tmp_path / "q.dat", table, columns, "t Ixx Iyy Izz Ixy Ixz Iyz", quadrupole_unit="g cm^2"
        )


def test_modes_without_negative_m(tmp_path):
    h22 = -AMPLITUDE_CM * np.sqrt(16 * np.pi / 5) * np.exp(-2j * OMEGA * TIMES_S)
    table = np.column_stack([np.zeros((1001, 3)), h22.real, h22.imag])
    columns = ["re_h20", "re_h21", "im_h21", "re_h22", "im_h22"]
    assert_matches_bar(load_declared_waveform(tmp_path / "m.dat", table, columns, strain_unit="cm"))


def test_mode_weights_are_lal_harmonics():
    import lal

    for weights, theta, phi in zip(
        compute_polarization_weights("modes", INCLINATION, AZIMUTH), INCLINATION, AZIMUTH, strict=True
    ):
        harmonics = [lal.SpinWeightedSphericalHarmonic(theta, phi, -2, 2, m) for m in range(-2, 3)]
        np.testing.assert_allclose(weights[0] - 1j * weights[1], np.outer(harmonics, [1, 1j]).ravel(), atol=1e-12)


def test_tensor_weights_are_the_transverse_traceless_projection():
    tensor = np.random.default_rng(1).normal(size=(3, 3))
    tensor += tensor.T
    strains = compute_polarization_weights("tensor", INCLINATION, AZIMUTH) @ tensor[UPPER]
    frames = Rotation.from_euler("ZY", np.column_stack([AZIMUTH, INCLINATION])).as_matrix()
    seen = frames.transpose(0, 2, 1) @ tensor @ frames
    np.testing.assert_allclose(strains, np.column_stack([seen[:, 0, 0] - seen[:, 1, 1], 2 * seen[:, 0, 1]]))


def test_richers_skips_failed_collapses(make_family_path, caplog):
    models = {"A300w5.00_SFHo": 0.2, "A634w0.50_SFHo_ecapture_0.1": 0.3, "A300w15.50_LS220": -1, "renamed": 0.25}
    with h5py.File(make_family_path("richers2017", "GWdatabase.h5"), "w") as file:
        file["reduced_data/A(km)"], file["reduced_data/omega_0(rad|s)"] = [300, 634, 300, 467], [5, 0.5, 15.5, 1]
        file["reduced_data/EOS"] = [b"SFHo", b"SFHo_ecapture_0.1", b"LS220", b"BHBL"]
        file["reduced_data/tbounce(s)"] = list(models.values())
        for name in models:
            file[f"waveforms/{name}/t-tb(s)"] = TIMES_S - 0.02
            file[f"waveforms/{name}/strain*dist(cm)"] = 100 * np.sin(OMEGA * TIMES_S)
        file["waveforms/renamed"].attrs.update({"A": 467, "omega_0": 1.0, "EOS": "BHBL"})
    waveforms = load_family("richers2017", {}, CROP)
    assert [waveform.simulation for waveform in waveforms] == [name for name in models if models[name] > 0]
    assert [waveform.group for waveform in waveforms[:2]] == ["richers2017/A300w5.00", "richers2017/A634w0.50"]
    assert waveforms[1].labels == {"rotation": "A634w0.50", "equation_of_state": "SFHo_ecapture_0.1"}
    assert "A300w15.50_LS220: omitted" in caplog.text
    strain = compute_polarization_weights(waveforms[0].kind, [np.pi / 6], [1.0])[0] @ waveforms[0].basis[:, 20:380]
    plus = 0.25 * 100 / TEN_KPC_CM * 1e22 * np.sin(OMEGA * np.arange(20, 380) / 4096)
    np.testing.assert_allclose(strain, [plus, 0 * plus], atol=0.02)


@pytest.mark.parametrize("family", ["abdikamalov2014", "mezzacappa2020"])
def test_unknown_layout_must_be_declared(make_family_path, family):
    path = make_family_path(family, "a.dat")
    np.savetxt(path, np.column_stack([TIMES_S, 100 * np.sin(OMEGA * TIMES_S)]))
    with pytest.raises(CcsnError, match=f"never guessed(.|\n)*  {family}:\n    files: {path.parent}"):
        load_family(family, {}, CROP)
    spec = CatalogSpec(
        files=str(path), mechanism="rotational", columns=["time", "hplus"], time_unit="s", strain_unit="cm"
    )
    assert abs(load_family(family, {family: spec}, CROP)[0].basis).max() == pytest.approx(32.4, rel=0.01)


def test_missing_files_and_unknown_names(make_family_path):
    with pytest.raises(CcsnError, match=r"no files for 'richers2017' in .*zenodo\.org"):
        load_family("richers2017", {}, CROP)
    with pytest.raises(CcsnError, match="Did you mean 'radice2019'"):
        load_family("radice", {}, CROP)


@pytest.mark.parametrize("kind", ["modes", "tensor"])
def test_minimum_finds_an_axisymmetric_bounce_in_modes_and_tensors(tmp_path, kind):
    times_s = np.arange(16_000) / 10_000
    plus_cm = -100 * np.exp(-(((times_s - 1.4) / 0.002) ** 2))
    zeros = np.zeros_like(times_s)
    columns = {"hplus": plus_cm}
    if kind == "modes":
        other_columns = dict.fromkeys(["re_h21", "im_h21", "re_h22", "im_h22"], zeros)
        equivalent_columns = {"re_h20": plus_cm / np.sqrt(15 / (32 * np.pi))} | other_columns
    else:
        diagonal = {"a_xx": -plus_cm / 3, "a_yy": -plus_cm / 3, "a_zz": 2 * plus_cm / 3}
        equivalent_columns = diagonal | dict.fromkeys(["a_xy", "a_xz", "a_yz"], zeros)

    strains, revisions = [], []
    for index, table in enumerate([columns, equivalent_columns]):
        np.save(path := tmp_path / f"{index}.npy", np.column_stack([times_s, *table.values()]))
        layout = {"mechanism": "rotational", "time_unit": "s", "strain_unit": "cm", "bounce_time": "minimum"}
        spec = CatalogSpec(files=str(path), columns=["time", *table], **layout)
        (waveform,) = load_family("bounce", {"bounce": spec}, CropSettings(4096, 0.1, 0, 0))
        strains.append(compute_polarization_weights(waveform.kind, np.pi / 2, 0)[0, 0] @ waveform.basis)
        revisions.append(spec.model_dump().get("reader_revision"))
    np.testing.assert_allclose(*strains, atol=1e-3)
    assert strains[1].argmin() == round(0.05 * 4096)
    assert revisions == [None, 1]
