"""No simulation, observer direction or near-duplicate lies on both sides of a split."""

import itertools
import json

import numpy as np
import pytest

from ccsn_datagen.catalogs.load import load_family
from ccsn_datagen.catalogs.waveform import CropSettings
from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.pipeline.plan import plan_build
from ccsn_datagen.pipeline.rebuild import plan_rebuild
from ccsn_schema import CcsnError

LAYOUT = {"mechanism": "neutrino", "columns": ["time", "hplus", "hcross"], "time_unit": "s", "strain_unit": "10 kpc"}


def plan_manifest(name, recipes=None, **settings):
    return plan_build(name, load_registry(recipes).resolve_recipe(name, list(settings.items()))).plan


def get_simulations(name, **settings):
    return {(source.family, source.simulation) for source in plan_manifest(name, **settings).sources}


def write_catalogs(directory, frequencies_hz, **catalogs):
    """Write one tone for each file stem, and a recipe `mine` that uses every catalogue."""
    times_s = np.arange(2000) / 10_000
    for stem, frequency_hz in frequencies_hz.items():
        strain = 1e-22 * np.sin(np.pi * times_s / 0.2) ** 2 * np.exp(2j * np.pi * frequency_hz * times_s)
        np.savetxt(directory / f"{stem}.dat", np.c_[times_s, strain.real, strain.imag])
    document = {
        "catalogs": {name: {"files": "*.dat", **LAYOUT, **entry} for name, entry in catalogs.items()},
        "datasets": {"mine": {"extends": "test2", "families": list(catalogs)}},
    }
    (directory / "recipes.yaml").write_text(json.dumps(document))
    return directory / "recipes.yaml"


def test_builtin_test_recipes_exclude_training_simulations(catalog_dir):
    training = get_simulations("hlvk-train")
    assert training == get_simulations("hlvk-balanced") == get_simulations("spectrograms", seed=3)
    for name in ("hlvk-test", "hlvk-heldout", "hlvk-unseen"):
        assert not training & get_simulations(name, seed=5), name
    assert training | get_simulations("hlvk-test") == get_simulations("hlvk-train", split="all")
    assert sum(family == "kuroda2016" for family, _ in get_simulations("hlvk-heldout")) == 2


def test_each_training_class_has_several_groups(catalog_dir):
    sources = plan_manifest("hlvk-train").sources
    for mechanism, expected_count in (("rotational", 40), ("neutrino", 5)):
        assert len({source.group for source in sources if source.mechanism == mechanism}) == expected_count


@pytest.mark.parametrize("test_share", [0.25, 0.5])
def test_split_keeps_equations_of_state_and_repeated_progenitors_together(catalog_dir, test_share):
    def get_models(split):
        simulations = get_simulations("hlvk-train", split=split, test_share=test_share)
        return {name.removesuffix("_ls").removesuffix("_shen").replace("9b", "9a") for _, name in simulations}

    assert not get_models("train") & get_models("test")


def test_dimmelmeier_match_across_the_split_is_below_threshold(catalog_dir):
    from pycbc.filter import match
    from pycbc.psd import aLIGOZeroDetHighPower
    from pycbc.types import FrequencySeries

    psd = aLIGOZeroDetHighPower(2049, 1.0, 10)
    spectra = {
        waveform.name: FrequencySeries(np.fft.rfft(waveform.basis[0].astype(float), 4096) * 1e-22, delta_f=1.0)
        for waveform in load_family("dimmelmeier2008", {}, CropSettings(4096, None, 0.25, 0.25))
    }
    training, test = (
        [spectra[name] for family, name in get_simulations(recipe) if family == "dimmelmeier2008"]
        for recipe in ("hlvk-train", "hlvk-test")
    )
    matches = [match(a, b, psd, 20, subsample_interpolation=True)[0] for a, b in itertools.product(training, test)]
    assert 0.9 < max(matches) < 0.97


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_requires_declared_simulations(tmp_path, split):
    recipes = write_catalogs(tmp_path, {"s12_equ": 200, "s12_pol": 210, "s12_x": 220}, own={})
    with pytest.raises(CcsnError, match="needs `simulations` in catalogue 'own'"):
        plan_manifest("mine", recipes, split=split)


def test_ambiguous_simulations_pattern_is_rejected(tmp_path):
    frequencies_hz = {"s12_theta0_phi0": 200, "s12_theta90_phi0": 210}
    recipes = write_catalogs(tmp_path, frequencies_hz, own={"simulations": "{name}_*"})
    with pytest.raises(CcsnError, match="matches s12 and s12_theta0 under `simulations`"):
        plan_manifest("mine", recipes)


def test_catalog_without_simulations_is_one_group(tmp_path):
    recipes = write_catalogs(tmp_path, {"s12_equ": 200, "s12_pol": 210}, own={})
    assert [source.group for source in plan_manifest("mine", recipes).sources] == ["own/*"] * 2


def test_single_simulation_is_used_for_training_only(tmp_path):
    recipes = write_catalogs(tmp_path, {"s12_equ": 200, "s12_pol": 210}, own={"simulations": "{name}_*"})
    assert len(plan_manifest("mine", recipes, split="train").sources) == 2
    with pytest.raises(CcsnError, match="no waveform with split: test"):
        plan_manifest("mine", recipes, split="test")


def test_identical_files_join_declared_simulations_transitively(tmp_path):
    frequencies_hz = {"a_x": 200, "b_x": 300, "c_x": 200, "c_y": 300, "d_x": 400}
    recipes = write_catalogs(tmp_path, frequencies_hz, own={"simulations": "{name}_*"})
    sides = [{s.simulation for s in plan_manifest("mine", recipes, split=split).sources} for split in ("train", "test")]
    assert sorted(sides, key=len) == [{"d"}, {"a", "b", "c"}]
    assert [source.group for source in plan_manifest("mine", recipes).sources] == [*["own/a"] * 4, "own/d"]


def test_identical_files_in_two_families_share_a_group_and_prevent_a_split(tmp_path):
    entry = {"simulations": "{name}.dat"}
    recipes = write_catalogs(tmp_path, {"a": 200, "b": 300}, first=entry, second=entry)
    assert [source.group for source in plan_manifest("mine", recipes).sources] == ["first/a", "first/b"] * 2
    with pytest.raises(CcsnError, match="'first' and 'second' contain an identical file"):
        plan_manifest("mine", recipes, split="train")


def test_rebuild_names_an_earlier_split_as_the_cause(catalog_dir):
    manifest = plan_manifest("hlvk-test")
    in_both_splits = [source for source in plan_manifest("hlvk-train").sources if source.family == "ott2013"]
    with pytest.raises(CcsnError, match="earlier train-test split"):
        plan_rebuild(manifest.model_copy(update={"sources": manifest.sources + in_both_splits}))


def test_simulations_selects_by_waveform_simulation_or_pattern(catalog_dir):
    manifest = plan_manifest("test2", simulations=["KURODA_SFHX_H_resampled", "vartanyan2023/11", "signal_e15a_*"])
    expected = ["signal_e15a_ls", "signal_e15a_shen", "KURODA_SFHX_H_resampled", "11_strains_y", "11_strains_z"]
    assert [source.name for source in manifest.sources] == expected
    assert [credit.family for credit in manifest.credits] == ["dimmelmeier2008", "kuroda2016", "vartanyan2023"]
    assert manifest.sources[2].labels == {"progenitor_mass_msun": 15, "equation_of_state": "SFHx"}


@pytest.mark.parametrize(
    ("name", "simulations", "message"),
    [
        ("test2", ["sfhx"], "Did you mean 'SFHX'"),
        ("hlvk-train", ["11", "fr", "signal_e15b_ls"], "'11' is on the other side of the split"),
        ("hlvk-train", ["fr"], "no waveform for the part 'rotational'"),
    ],
)
def test_invalid_simulations_error_names_the_cause(catalog_dir, name, simulations, message):
    with pytest.raises(CcsnError, match=message):
        plan_manifest(name, simulations=simulations)
