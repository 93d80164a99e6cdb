"""Recipes for other detector networks."""

import numpy as np
import pytest

from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.pipeline.plan import plan_build


def plan_manifest(name, **settings):
    return plan_build(name, load_registry().resolve_recipe(name, list(settings.items()))).plan


@pytest.mark.parametrize(
    ("name", "baseline_km", "asd_at_100_hz"),
    [("ligo-o4", 3002, 3.5e-24), ("ligo-o5", 3002, 2.0e-24), ("ce-et", 1305, 1.6e-25), ("et-2l", 1166, 3.9e-25)],
)
def test_network_has_expected_baseline_and_sensitivity(name, baseline_km, asd_at_100_hz):
    manifest = plan_manifest(name, families=["phenomenological"])
    first, second, *_ = (np.array(detector.location_m) for detector in manifest.geometry)
    assert np.linalg.norm(first - second) / 1e3 == pytest.approx(baseline_km, rel=0.005)
    assert manifest.noise_curves[0].psd_per_hz[150] ** 0.5 == pytest.approx(asd_at_100_hz, rel=0.15, abs=0)


def test_content_of_a_curve_file_enters_the_id_and_its_path_does_not(tmp_path):
    ids = []
    for name, asd in (("a", 1e-24), ("b", 1e-24), ("a", 2e-24)):
        np.savetxt(tmp_path / name, [[5, asd], [5000, asd]])
        ids.append(plan_manifest("test1", noise_curves={"file": str(tmp_path / name), "kind": "asd"}).id)
    assert ids[0] == ids[1] != ids[2]
