"""Recipe files as users write them."""

import glob
from importlib.resources import files

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.config.recipe import Recipe
from ccsn_schema import CcsnError
from ccsn_schema.utils.strict_yaml import load_yaml

REGISTRY = load_registry()
KEY_PATHS = [
    *Recipe.model_fields, "extends", "parts.signal", "parts.signal.label", "parts.signal.glitch", "noise_curves.E1",
    "noise_curves.file", "recorded_noise.files", "interferometers.C2", "snr.either", "rows.x", "",
]  # fmt: skip
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 1e300, "", "x", "~x", "signal"]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["file", "share", "E1", 1]), values),
    max_leaves=3,
)
CLEAN = "datasets:\n  mine:\n    extends: test1\n    rows: 3000\n    min_snr: 8\n    families: [phenomenological]\n"


def resolve_text(text, tmp_path, name="mine"):
    (tmp_path / "recipes.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_registry(tmp_path / "recipes.yaml").resolve_recipe(name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("datasets", "Datasets").replace("extends", "Extends").replace("snr", "SNR") + "    split: ALL\n",
        "# my recipes\n---\n\n" + CLEAN.replace("  ", "    ").replace("\n", "  \n\n") + "catalogs:\n",
        CLEAN.replace("3000", "3e3").replace("8", "'8.0'").replace("[phenomenological]", "phenomenological"),
    ],
)
def test_file_format_variations_give_the_same_recipe(text, tmp_path):
    assert resolve_text(text, tmp_path) == resolve_text(CLEAN, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("min_snr", "min-snr"), "Did you mean 'min_snr'"),
        (CLEAN.replace("datasets", "dataset"), "Did you mean 'datasets'"),
        (CLEAN.replace("extends", "extend"), "Did you mean 'extends'"),
        (CLEAN.replace("test1", "tset1"), "which 'mine' extends. Did you mean 'test1'"),
        (CLEAN.replace("test1", "mine"), "cycle"),
        (CLEAN.replace("mine", "test2"), "built-in"),
        (CLEAN.replace("phenomenological", "ott2031"), "Did you mean 'ott2013'"),
        (CLEAN + "    min_snr: 9\n", "line 7: the key 'min_snr' is given twice"),
        (CLEAN.replace("    rows", "\trows"), "not tabs"),
        (CLEAN.replace("3000", "3,000"), "rows: .*found '3,000'"),
        (CLEAN.replace("3000", "yes"), "rows: .*found 'yes'"),
        (CLEAN.replace("3000", "true"), "rows does not take a boolean"),
        (CLEAN + "    glitch: {snr: 20}\n    parts: {signal: 1}\n", "'glitch.snr' would have no effect"),
        (CLEAN + "    recorded_noise: {files: a.h5}\n    gps_time: 1e9\n", "recorded_noise replaces it"),
        (CLEAN.replace("8", "8,5"), "min_snr"),
        (CLEAN + "    seed: !!python/object/apply:os.getpid []\n", "line 7"),
        ("", "should hold"),
        ("#" * 300_000, "larger than its limit"),
        ("[" * 5000, "nested too deeply"),
        (
            "a: &a [1, 1]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
            "aliases",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_file_error_names_the_cause(text, message, tmp_path):
    with pytest.raises(CcsnError, match=message):
        resolve_text(text, tmp_path)


def test_list_and_show_need_no_catalog_and_show_output_is_a_valid_recipe(run, tmp_path):
    environment = {"CCSN_CATALOG_DIR": tmp_path}
    lines = run("datagen", "list", env=environment).stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == list(load_registry().datasets)
    assert lines[2].split()[:4] == ["test2", "20,000", "2.2", "GB"]
    shown = yaml.safe_load(run("datagen", "show", "hlvk-heldout", env=environment).stdout)
    assert Recipe.model_validate(shown) == load_registry().resolve_recipe("hlvk-heldout")
    assert resolve_text(
        yaml.safe_dump({"datasets": {"mine": shown}}, sort_keys=False), tmp_path
    ) == Recipe.model_validate(shown)
    assert "Did you mean 'test2'" in run("datagen", "build", "Test2", ok=False, cwd=tmp_path).stderr


@pytest.mark.parametrize("change_case", [str.lower, str.upper])
def test_part_priors_are_merged_over_recipe_priors(change_case, tmp_path):
    ranges = change_case("    phenomenological: {pns: {bend: 1, end_hz: {uniform: [900, 1000]}}}\n")
    own = change_case("{share: 1, label: signal, phenomenological: {pns: {end_hz: {log_uniform: [300, 400]}}}}")
    recipe = resolve_text(f"{CLEAN}{ranges}    parts: {{signal: 1, slow: {own}}}\n", tmp_path)
    shared, slow = recipe.phenomenological, recipe.resolve_part("slow").phenomenological
    assert recipe.resolve_part("signal").phenomenological == shared
    assert (shared.pns.end_hz.bounds, slow.pns.end_hz.bounds) == ((900, 1000), (300, 400))
    assert (slow.pns.bend.bounds, slow.sasi) == ((1, 1), shared.sasi)
    assert Recipe.model_validate(recipe.as_json()) == recipe


@pytest.mark.parametrize("curves", ["{H1: {File: ce.txt, kind: asd}}", "{FILE: ce.txt, Kind: ASD}"])
def test_curve_path_is_relative_to_the_recipe_in_any_letter_case(curves, tmp_path):
    recipe = resolve_text(f"{CLEAN}    detectors: [H1]\n    Noise_Curves: {curves}\n", tmp_path)
    assert recipe.as_json()["noise_curves"] == {"H1": {"file": str(tmp_path / "ce.txt"), "kind": "asd"}}


def test_recorded_noise_paths_are_relative_to_the_recipe(tmp_path):
    directory = tmp_path / "run[1]"
    directory.mkdir()
    (directory / "a.hdf5").touch()
    recipe = resolve_text(f"{CLEAN}    Recorded_Noise: {{Files: '*.hdf5', VETO: v.txt, segments: /s.txt}}\n", directory)
    spec = recipe.recorded_noise
    assert glob.glob(*spec.files) == [str(directory / "a.hdf5")]  # noqa: PTH207
    assert (spec.veto, spec.segments, recipe.noise_curves) == ([str(directory / "v.txt")], "/s.txt", {})
    assert Recipe.model_validate(recipe.as_json()) == recipe


def test_recipe_stores_only_the_interferometers_that_it_uses(tmp_path):
    site = "{Latitude_deg: 10, longitude_deg: 20, x_arm_azimuth_deg: 45, y_arm_azimuth_deg: 315}"
    recipe = resolve_text(
        f"{CLEAN}    detectors: [H1, My1, C2]\ninterferometers: {{My1: {site}, My2: {site}}}\n", tmp_path
    )
    assert {name: spec.latitude_deg for name, spec in recipe.interferometers.items()} == {"C2": 43.827, "My1": 10}


def test_child_may_remove_the_rows_that_an_inherited_setting_applies_to(tmp_path):
    text = f"{CLEAN}  child: {{extends: mine, parts: {{noise: 1}}}}\n"
    assert resolve_text(text, tmp_path, "child").compute_part_row_counts() == {"noise": 3000}


def test_builtin_file_is_the_same_in_yaml_1_1_and_1_2():
    text = files("ccsn_datagen").joinpath("datasets.yaml").read_bytes()
    assert load_yaml(text, "datasets.yaml") == yaml.safe_load(text)


@given(path=st.sampled_from(KEY_PATHS), value=JSON_VALUES)
@settings(max_examples=300)
def test_any_value_gives_a_recipe_or_one_error(path, value):
    try:
        recipe = REGISTRY.resolve_recipe("test2", [(path, value)])
    except CcsnError as error:
        assert "test2" in str(error)
    else:
        assert Recipe.model_validate(recipe.as_json()) == recipe
