"""Detector geometry against PyCBC and LAL, and its effect on a dataset's id."""

import numpy as np
import pytest

from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.injection.geometry import DetectorNetwork, load_geometry
from ccsn_schema import open_dataset
from tests.support.generation import generate_rows, get_pycbc_detector, plan_recipe


@pytest.mark.parametrize("names", [["E1", "E2", "E3"], ["H1", "L1", "V1", "K1"]])
def test_antenna_patterns_and_delays_match_pycbc(names):
    random = np.random.default_rng(0)
    ra, psi = random.uniform(0, 2 * np.pi, (2, 200))
    dec, gps = np.arcsin(random.uniform(-1, 1, 200)), random.uniform(1e9, 2e9, 200)
    geometry = load_geometry(load_registry().resolve_recipe("test1", [("detectors", names)]))
    antenna, delays_s = DetectorNetwork.from_geometry(geometry, own_delays=True).compute_response(ra, dec, psi, gps)
    detectors = [get_pycbc_detector(name) for name in names]
    expected = np.array([detector.time_delay_from_earth_center(ra, dec, gps) for detector in detectors]).T
    np.testing.assert_allclose(delays_s, expected - (expected[:, :1] if "E1" in names else 0), atol=1e-11)
    for index, detector in enumerate(detectors):
        np.testing.assert_allclose(antenna[:, index].T, detector.antenna_pattern(ra, dec, psi, gps), atol=1e-8)


def test_declared_interferometers_at_lal_sites_match_lal(tmp_path):
    import lal

    names, lines = ["H1", "V1", "I1", "G1"], ["interferometers:"]
    for name in names:
        site = lal.cached_detector_by_prefix[name].frDetector
        angles = (site.vertexLatitudeRadians, site.vertexLongitudeRadians, site.xArmAzimuthRadians)
        latitude, longitude, x_arm, y_arm = np.degrees([*angles, site.yArmAzimuthRadians])
        lines.append(
            f"  MY{name}: {{latitude_deg: {latitude}, longitude_deg: {longitude}, x_arm_azimuth_deg: {x_arm}, "
            f"y_arm_azimuth_deg: {y_arm}, elevation_m: {site.vertexElevation}}}"
        )
    (tmp_path / "recipes.yaml").write_text("\n".join(lines))
    declared = plan_recipe("test1", tmp_path / "recipes.yaml", detectors=[f"MY{name}" for name in names], min_snr=0)
    for name, geometry in zip(names, declared.plan.geometry, strict=True):
        expected = lal.cached_detector_by_prefix[name]
        np.testing.assert_allclose(geometry.location_m, expected.location, rtol=0, atol=0.1)
        np.testing.assert_allclose(geometry.response, expected.response, atol=5e-4)  # H1's arms tilt by 6e-4 rad

    expected = generate_rows(plan_recipe("test1", detectors=names, min_snr=0), "signal", 8)["signal"]
    actual = generate_rows(declared, "signal", 8)["signal"]
    assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)


def test_moved_pycbc_detector_changes_arrays_and_id_despite_the_cache(run, tmp_path):
    config = tmp_path / "detector.ini"
    for name, latitude in (("first", 0.5), ("moved", -0.5)):
        config.write_text(f"[detector-q1]\nmethod = earth_normal\nlongitude = 1\nlatitude = {latitude}\n")
        build = ("datagen", "build", "test1", "--rows=2", "--set=detectors=[Q1]", "--set=min_snr=0")
        run(*build, "--out", tmp_path / name, env={"PYCBC_DETECTOR_CONFIG": config})
    first, moved = open_dataset(tmp_path / "first"), open_dataset(tmp_path / "moved")
    assert not np.allclose(first.read("signal", [0]), moved.read("signal", [0]))
    assert first.manifest.id != moved.manifest.id
    assert first.manifest.geometry[0].location_m[2] == pytest.approx(-moved.manifest.geometry[0].location_m[2])
    # A rebuild takes the geometry from the manifest, so it needs no configuration file.
    assert "identical" in run("datagen", "rebuild", tmp_path / "first", "--out", tmp_path / "again").stdout


@pytest.mark.parametrize("name", ["E0", "B1", "U1"])
def test_detector_without_response_is_rejected(name, run, tmp_path):
    get_pycbc_detector(name)  # PyCBC does define it
    build = ("datagen", "build", "test1", "--rows=2", f"--set=detectors=[H1, {name}]", "--out", tmp_path / "data")
    assert f"'{name}' has a response tensor of zero" in run(*build, ok=False).stderr
