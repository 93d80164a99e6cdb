"""Settings changed with --set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccsn_datagen.config.loader import load_registry, parse_override
from ccsn_datagen.pipeline.plan import plan_build
from ccsn_schema import CcsnError, open_dataset


def resolve_recipe(name, *settings):
    return load_registry().resolve_recipe(name, list(map(parse_override, settings)))


def plan_manifest(name, *settings):
    return plan_build(name, resolve_recipe(name, *settings)).plan


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("test1", "phenomenological.pns.fwhm=3", "Did you mean 'fwhm_hz'"),
        ("test1", "distance_kpc=[1, 20]", "bare list"),
        ("test1", "distance_kpc={log_uniform: [20, 1]}", "low to high"),
        ("test1", "distance_kpc=null", "needs either"),
        ("test1", "detectors=[E1, e2]", "Did you mean 'E2'"),
        ("test1", "sample_rate_hz=2048", "half the sample rate"),
        ("test1", "duration_s=1", "Raise duration_s"),
        ("test1", "duration_s=1.5001", "whole number of samples"),
        ("test1", "rows=1", "leave none"),
        ("test1", "rows=1e12", "rows"),
        ("test1", "parts.neutrino=1", "not in classes"),
        ("test1", "arrays=[spectrogram]", "must give its settings"),
        ("test1", "min_snr", "KEY=VALUE"),
        ("test1", "parts.noize=0", "Did you mean 'noise'"),
        ("test1", "parts.Signal=2", "names 'signal' twice"),
        ("test1", "recorded_noise.veto=a.txt", "either `files"),
        ("test1", "recorded_noise.gwosc=[1e9, 64]", "a later GPS end time"),
        ("et-2l", "interferometers.E4.x_arm_azimuth_deg=1.57", "Give azimuths in degrees"),
        ("hlvk-train", "detectors=[H1, I1]", "no curve for I1"),
        ("hlvk-train", "families=[ott2013]", "rotational mechanism"),
    ],
)
def test_invalid_setting_error_names_the_cause(name, setting, message):
    with pytest.raises(CcsnError, match=message):
        plan_manifest(name, setting)


def test_unreachable_min_snr_raises_an_error():
    recipe = load_registry().resolve_recipe(
        "test1", [("min_snr", 1e9), ("phenomenological.mix", {"no_bounce": 0, "with_bounce": 0, "bounce_only": 1})]
    )
    with pytest.raises(CcsnError, match="reach min_snr"):
        plan_build("test1", recipe).generate_rows("signal", 0, 400)


def test_override_keeps_sibling_keys():
    recipe = load_registry().resolve_recipe(
        "train", [parse_override("parts.noise.share=4"), parse_override("distance_kpc.uniform=[1, 5]")]
    )
    assert recipe.compute_part_row_counts() == {"signal": 12_000, "noise": 48_000}
    assert recipe.resolve_part("signal").arrays == ["signal"] and recipe.as_json()["distance_kpc"] == {
        "uniform": [1, 5]
    }


@given(st.integers(2000, 10**7), st.lists(st.floats(0.01, 5), min_size=3, max_size=3))
def test_rows_are_split_in_proportion(rows, shares):
    parts = dict(zip(["signal", "glitch", "noise"], shares, strict=True))
    split = load_registry().resolve_recipe("test1", [("rows", rows), ("parts", parts)]).compute_part_row_counts()
    assert sum(split.values()) == rows
    assert all(abs(split[name] - rows * share / sum(shares)) < 1 for name, share in parts.items())


def test_id_depends_only_on_content():
    same = {plan_manifest("test1").id, plan_manifest("test1", "description=other", "min_snr=5.0").id}
    others = {
        plan_manifest("test1", setting).id
        for setting in ("seed=1", "rows=10", "min_snr=6", "parts={noise: 1, signal: 1}")
    }
    assert len(same) == 1 and len(same | others) == 5


def test_part_priors_affect_only_that_part(run, tmp_path):
    bounces = "phenomenological: {mix: {no_bounce: 0, with_bounce: 0, bounce_only: 1}}"
    parts = f"--set=parts={{signal: 1, bounce: {{share: 1, label: signal, {bounces}}}}}"
    run("datagen", "build", "test1", "--rows=40", parts, "--out", tmp_path)
    data = open_dataset(tmp_path)
    has_bounce = np.isfinite(data.params()["inclination"])
    assert has_bounce[data.rows(["bounce"])].all() and has_bounce[data.rows(["signal"])].mean() < 0.6
    with pytest.raises(CcsnError, match="holds no phenomenological signals"):
        plan_manifest("test1", f"parts={{signal: 1, noise: {{share: 1, {bounces}}}}}")


@pytest.mark.parametrize(
    "setting",
    ["distance_kpc=yes", "amplitude_scale=off", "rows=yes", "seed=true", "seed=1:30", "snr={uniform: [true, 9]}",
     "band_hz=[true, 100]", "parts.signal=false", "phenomenological.sasi.probability=true"],
)  # fmt: skip
def test_boolean_or_sexagesimal_is_not_a_number(setting):
    with pytest.raises(CcsnError, match=r"boolean|found '(yes|off|1:30)'"):
        resolve_recipe("test1", setting)


def test_scalars_follow_yaml_1_2():
    recipe = resolve_recipe("test1", "seed=010", "rows=3e3", "description=no", "own_delays=yes", "shard_rows=0x10")
    assert (recipe.seed, recipe.rows, recipe.description, recipe.own_delays, recipe.shard_rows) == (
        10,
        3000,
        "no",
        True,
        16,
    )


def test_share_override_keeps_the_other_keys_of_the_part():
    parts = resolve_recipe("train", "parts.signal=2").as_json()["parts"]
    assert parts["signal"] == {"share": 2, "label": "signal", "arrays": ["signal"]} and parts["noise"]["share"] == 2


@pytest.mark.parametrize("setting", ["parts.noise=0", "parts.noise.share=0"])
def test_zero_share_gives_a_pool_of_signals_alone(setting):
    assert [(part.name, part.arrays) for part in plan_manifest("train", setting).parts] == [("signal", ["signal"])]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("test2", "phenomenological.h_rss=1e-21"),
        ("test1", "glitch.snr=20"),
        ("test1", "split=test"),
        ("test1", "keep_s=0.5"),
        ("test1", "simulations=[SFHX]"),
        ("test2", "test_share=0.5"),
        ("test3", "snr=20"),
        ("test3", "start_s=0.5"),
        ("test3", "gps_time=1e9"),
        ("test3", "parts.glitch.snr=20"),
        ("test1", "parts.noise.distance_kpc=20"),
        ("test1", "parts.signal.split=test"),
        ("test1", "noise_curves.e3=CE_psd.txt"),
        ("test1", "interferometers.C2.latitude_deg=0"),
        ("hlvk-test", "distance_kpc=50"),
        ("hlvk-train", "families=[phenomenological, dimmelmeier2008, ott2013]"),
        ("test1", "phenomenological.sasi={probability: 0, frequency_hz: {uniform: [70, 90]}}"),
        ("test1", "phenomenological={mix: {no_bounce: 1, with_bounce: 0, bounce_only: 0}, bounce: {decay_s: 0.01}}"),
        ("test1", "phenomenological={mix: {no_bounce: 0, with_bounce: 0, bounce_only: 1}, h_rss: 1e-22}"),
        ("coherent", "parts.burst.phenomenological.bounce.decay_s=0.01"),
        ("test3", "glitch={kind: impulse, f_high_hz: 400}"),
        ("lvk-coherent", "parts.impulse.glitch.model=H1"),
        ("test1", "recorded_noise={files: strain, guard_s: 20}"),
    ],
)
def test_setting_without_effect_is_rejected(name, setting):
    with pytest.raises(CcsnError, match="would have no effect"):
        resolve_recipe(name, setting)


def test_nested_setting_that_every_part_replaces_is_rejected():
    with pytest.raises(CcsnError, match=r"'glitch.snr' would have no effect, because every part .* sets its own"):
        resolve_recipe("test3", "parts.glitch.glitch.snr=9", "glitch.snr={uniform: [20, 30]}")


def test_removing_a_component_may_leave_inherited_settings_unused():
    recipe = resolve_recipe("coherent", "phenomenological.sasi.probability=0")
    assert recipe.resolve_part("burst").phenomenological.sasi.probability == 0


def test_build_rejects_an_snr_prior_that_an_inherited_min_snr_would_truncate(run, tmp_path):
    result = run("datagen", "build", "train", "--rows=3", "--set=snr={uniform: [6, 20]}", "--out", tmp_path, ok=False)
    assert "starts at 6, but min_snr = 8" in result.stderr


@pytest.mark.parametrize("order", [1, -1])
def test_effect_is_checked_after_all_overrides(order):
    recipe = resolve_recipe("test1", *["glitch.snr=20", "parts.glitch=1"][::order])
    assert recipe.resolve_part("glitch").amplitude.bounds == (20, 20)


@pytest.mark.parametrize("prior", ["3", "{uniform: [1, 5]}"])
def test_snr_below_min_snr_is_rejected_before_the_build(prior):
    with pytest.raises(CcsnError, match="min_snr = 5 would reject every draw"):
        resolve_recipe("test1", f"snr={prior}")
    assert resolve_recipe("test1", f"snr={prior}", "min_snr=0").min_snr == 0


def test_override_of_one_curve_keeps_the_others():
    curves = resolve_recipe("test1", "noise_curves.E3=CE_psd.txt").as_json()["noise_curves"]
    assert curves == {"E1": "EinsteinTelescopeP1600143", "E2": "EinsteinTelescopeP1600143", "E3": "CE_psd.txt"}


def test_optional_keys_are_not_stored_at_their_defaults():
    stored = resolve_recipe("test3", "recorded_noise=null", "simulations=null", "glitch.kind=blip").as_json()
    assert {"recorded_noise", "simulations", "interferometers"}.isdisjoint(stored) and "kind" not in stored["glitch"]


def test_part_inherits_the_glitch_settings_that_it_omits():
    recipe = resolve_recipe("test3", "glitch.snr=9", "parts.short={share: 1, label: glitch, glitch: {kind: Impulse}}")
    glitches = [recipe.resolve_part(name).glitch for name in ("glitch", "short")]
    assert [(glitch.kind, glitch.snr.bounds) for glitch in glitches] == [("blip", (9, 9)), ("impulse", (9, 9))]
