"""A user's file, however it was saved, gives the clean file's waveform or a message that names the cause."""

import glob
import gzip
import re

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ccsn_datagen.catalogs.load import load_family
from ccsn_datagen.catalogs.waveform import CropSettings
from ccsn_datagen.config.catalog.spec import CatalogSpec
from ccsn_schema.utils.errors import CcsnError

CROP = CropSettings(4096, None, 0.125, 0.25)
LAYOUT = {"mechanism": "neutrino", "columns": ["time", "hplus", "hcross"], "time_unit": "s", "strain_unit": "10 kpc"}


def compute_strain(times_s):
    """(h+, hx) in units of 1e-22: a 300 Hz tone that ends on an offset."""
    envelope = np.sin(np.pi * times_s / 0.2) ** 2
    return np.stack([envelope * np.cos(1900 * times_s) + 2 * times_s, envelope * np.sin(1900 * times_s)])


def build_table(times_s):
    return np.column_stack([times_s, *compute_strain(times_s) * 1e-22])


def format_table(table, form="{:.9e}"):
    return "".join(" ".join(form.format(value) for value in row) + "\n" for row in table)


TIMES_S = np.arange(2001) / 10_000
CLEAN = format_table(build_table(TIMES_S))
LINES = CLEAN.splitlines(keepends=True)
TABLE = np.loadtxt(LINES)


def replace_line(number, line):
    return "".join([*LINES[: number - 1], line + "\n", *LINES[number:]])


def load_declared_family(pattern, crop=CROP, **layout):
    return load_family("mine", {"mine": CatalogSpec(**{**LAYOUT, "files": str(pattern), **layout})}, crop)


@pytest.fixture
def load_waveform(tmp_path):
    def load_waveform(content, name="w.dat", **layout):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_declared_family(glob.escape(str(tmp_path / name)), **layout)[0]

    return load_waveform


def assert_matches_strain(waveform, tolerance=3e-3):
    times_s = np.arange(20, 800) / 4096
    np.testing.assert_allclose(waveform.basis[:, 532:1312], compute_strain(times_s), atol=tolerance)


def test_data_lies_between_half_cosines(load_waveform):
    waveform = load_waveform(CLEAN)
    assert (waveform.name, waveform.simulation, waveform.kind) == ("w", "w", "polarisations")
    assert waveform.basis.dtype == np.float32 and waveform.basis.shape == (2, int(0.575 * 4096))
    assert_matches_strain(waveform)
    after_s = np.arange(1350, waveform.basis.shape[1]) / 4096 - 0.325
    np.testing.assert_allclose(waveform.basis[0, 1350:], 0.2 * (1 + np.cos(np.pi * after_s / 0.25)), atol=1e-4)


EQUIVALENT_FILES = {
    "tabs": CLEAN.replace(" ", "\t"),
    "commas": CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", " , "),
    "semicolons": CLEAN.replace(" ", ";").replace("\n", ";\n"),
    "decimal commas": "t;h+;hx\n" + CLEAN.replace(" ", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(" ", "\t").replace(".", ","),
    "quoted decimal commas": re.sub(r"\S+", r'"\g<0>"', CLEAN.replace(".", ",")).replace(" ", ","),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "classic mac": CLEAN.replace("\n", "\r"),
    "latin-1 title": "Müller, 15 Msun\n".encode("latin-1") + CLEAN.encode(),
    "titles": "9.6 Msun model\n15 Msun\nstrain versus time\ndistance: 10 kpc\n\ntime [s]  h+  hx\n---- --- ---\n"
    + CLEAN,
    "comments": "% a\n! b\n" + replace_line(9, "\n# restart\n;;\n" + LINES[8].strip() + " # checked"),
    "header again after a restart": "t hp hc\n" + replace_line(9, "t hp hc\n" + LINES[8]),
    "pandas": "0,1,2\n" + CLEAN.replace(" ", ","),
    "fortran": CLEAN.replace("e", "D").replace("0.000000000D+00\n", "0.100000000-120\n"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "no final line ending": CLEAN.rstrip(),
    "descending": "".join(reversed(LINES)),
    "every row twice": "".join(line * 2 for line in LINES),
}


@pytest.mark.parametrize("variation", EQUIVALENT_FILES)
def test_text_variations_give_the_same_waveform(load_waveform, variation):
    np.testing.assert_array_equal(load_waveform(EQUIVALENT_FILES[variation]).basis, load_waveform(CLEAN).basis)


def test_binary_containers_give_the_same_waveform(load_waveform, tmp_path):
    np.save(tmp_path / "rows.npy", TABLE)
    np.save(tmp_path / "columns.npy", TABLE.T)
    np.save(tmp_path / "records.npy", np.rec.fromarrays(TABLE.T, names="t,hp,hx"))
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["run/strain"] = TABLE
    with h5py.File(tmp_path / "columns.h5", "w") as file:
        file["t"], file["a"], file["b"] = TABLE.T
    for waveform in (
        load_waveform(gzip.compress(CLEAN.encode()), "w.dat.gz"),
        *(load_waveform(None, name) for name in ("rows.npy", "columns.npy", "records.npy", "table.h5")),
        load_waveform(None, "columns.h5", hdf5=["t", "a", "b"]),
        load_waveform(CLEAN.replace("\n", " model-a nan\n"), columns=[*LAYOUT["columns"], "skip", "skip"]),
    ):
        np.testing.assert_array_equal(waveform.basis, load_waveform(CLEAN).basis)
    assert load_waveform(None, "w.dat.gz").name == "w"
    with pytest.raises(CcsnError, match="holds 3 datasets"):
        load_waveform(None, "columns.h5")
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(CcsnError, match=r"not a \.npy array of numbers"):
        load_waveform(None, "objects.npy")


def test_units_column_order_and_sampling(load_waveform):
    assert_matches_strain(
        load_waveform(format_table(TABLE * [1e3, 3.0857e22, 3.0857e22]), time_unit="ms", strain_unit="cm")
    )
    doubled = "t h+[cm] hx[cm]\n" + format_table(TABLE * [1, 6.1714e22, 6.1714e22])
    assert_matches_strain(load_waveform(doubled, strain_unit="0.5 cm"))
    assert_matches_strain(load_waveform(format_table(TABLE * [1, 0.01, 0.01]), strain_unit="1 Mpc"))
    assert_matches_strain(load_waveform(format_table(TABLE[:, ::-1]), columns=["hcross", "hplus", "time"]))
    assert_matches_strain(load_waveform(format_table(TABLE[:, 1:]), columns=["hplus", "hcross"], sample_rate_hz=10_000))
    assert_matches_strain(load_waveform(format_table(np.c_[TIMES_S.round(3), TABLE[:, 1:]]), sample_rate_hz=10_000))
    assert_matches_strain(load_waveform(format_table(build_table(TIMES_S + 3e-5 * np.sin(np.arange(2001) ** 2)))))
    assert_matches_strain(load_waveform("t hx h+\n" + CLEAN, check_header=False))


def test_plus_alone_is_axisymmetric_unless_declared(load_waveform):
    text = format_table(TABLE[:, :2])
    assert load_waveform(text, columns=["time", "hplus"]).kind == "axisymmetric"
    fixed = load_waveform(text, columns=["time", "hplus"], axisymmetric=False)
    assert fixed.kind == "polarisations" and fixed.basis[0].any() and not fixed.basis[1].any()


def test_crop_starts_before_bounce_and_lasts_keep_s(load_waveform, caplog):
    late = format_table(np.vstack([np.c_[np.arange(-1, 0, 1e-3), np.zeros((1000, 2))], TABLE]) + np.array([1, 0, 0]))
    assert_matches_strain(load_waveform(late, bounce_time=1.05))
    assert not caplog.records
    short = load_waveform(late, bounce_time=1.05, crop=CropSettings(4096, 0.1, 0.125, 0.025))
    assert short.basis.shape == (2, 1024) and "kept 1 to 1.1 s of 0 to 1.2 s (50% of the energy)" in caplog.text
    with pytest.raises(CcsnError, match=r"first row\. Give bounce_time"):
        load_waveform(late, crop=CropSettings(4096, 1.0, 0.1, 0.1))


@given(restarts=st.lists(st.tuples(st.integers(300, 1900), st.integers(1, 200)), min_size=1, max_size=3))
def test_later_rows_supersede_earlier_ones_after_restarts(tmp_path_factory, restarts):
    pieces = np.split(TABLE, sorted({at for at, _ in restarts}))
    overruns = [TABLE[at : at + rows] * [1, 3, -2] for at, rows in sorted(dict(restarts).items())]
    table = np.vstack([part for pair in zip(pieces, [*overruns, TABLE[:0]], strict=True) for part in pair])
    directory = tmp_path_factory.mktemp("restart")
    np.save(directory / "a.npy", table)
    np.save(directory / "clean.npy", TABLE)
    restarted, clean = load_declared_family(directory / "*.npy")
    np.testing.assert_array_equal(restarted.basis, clean.basis)
    assert restarted.warnings[0].startswith(f"dropped {len(table) - len(TABLE)} of {len(table)} rows")


def test_near_duplicate_time_causes_no_overshoot(load_waveform):
    assert_matches_strain(
        load_waveform(format_table(np.insert(TABLE, 1000, TABLE[1000] * [1 - 1e-8, 1.1, 1.1], axis=0)))
    )


def test_dropped_rows_are_logged_on_a_cache_hit(load_waveform, caplog):
    for _ in range(2):
        load_waveform("".join(LINES[:1100] + LINES[1000:]))
    message = "mine/w: dropped 100 of 2101 rows, first line 1001: later rows repeat or overlap their times"
    assert caplog.messages == [message] * 2


INVALID_FILES = {
    "nan": (replace_line(7, "6e-4 nan 0"), {}, r"w\.dat, line 7: hplus is nan"),
    "ragged": ("# t\n\n" + replace_line(7, "6e-4 0"), {}, "line 9: found 2 columns where the other rows have 3"),
    "ragged first row": (replace_line(1, "0.0 0"), {}, "line 1: found 2 columns"),
    "overflow in the first row": (replace_line(1, "0.0 ***** *****"), {}, "line 1: column 2 is not a number"),
    "spreadsheet error": (replace_line(7, "#N/A 0 0"), {}, "line 7: column 1 is not a number"),
    "old windows nan": (replace_line(7, "6e-4 0 -1.#IND"), {}, "line 7: column 3 is not a number"),
    "empty cell": (replace_line(7, "6e-4  0").replace(" ", ","), {}, "line 7: column 2 is empty"),
    "empty last cell in the first row": (
        "t,h+,hx\n" + replace_line(1, "0 0 ").replace(" ", ","),
        {},
        "line 2: found 2",
    ),
    "footer": (CLEAN + "end of run\n", {}, "line 2002"),
    "empty": ("", {}, r"w\.dat holds no rows"),
    "too short": ("".join(LINES[:3]), {}, "has 3 rows"),
    "utf-16": (CLEAN.encode("utf-16"), {}, "UTF-8"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:999], {"name": "w.gz"}, "not a complete gzip file"),
    "thousands": (replace_line(7, "1,000.5 0 0"), {}, "line 7: the comma in '1,000.5'"),
    "extra column": (CLEAN.replace("\n", " 1\n"), {}, "found 4 columns, but `columns` names 3"),
    "extra text column": (CLEAN.replace("\n", " ok\n"), {}, "found 4 columns, but `columns` names 3"),
    "header order": ("# t[s] hx h+\n" + CLEAN, {}, "header has 'hx', but columns has 'hplus'"),
    "numbered header": ("# 1:time 2:h_cross 3:h_plus\n" + CLEAN, {}, "header has 'h_cross'"),
    "header on three lines": ("# col 1: t\n# col 2: hcross\n# col 3: hplus\n" + CLEAN, {}, "hcross"),
    "header time unit": ("time (ms), h+, hx\n" + CLEAN, {}, "time_unit is s"),
    "header distance": ("# strain at 1 kpc\n" + CLEAN, {}, "mentions 1 kpc, but strain_unit is 10 kpc"),
    "header length": ("t, h+ [m], hx [m]\n" + CLEAN, {"strain_unit": "cm"}, "strain_unit is cm"),
    "ms as s": (format_table(TABLE * [1e3, 1, 1]), {}, "time_unit is probably ms"),
    "s as ms": (CLEAN, {"time_unit": "ms"}, "time_unit is probably s"),
    "cm as strain": (format_table(TABLE * [1, 3e22, 3e22]), {}, "strain_unit is probably 'cm'"),
    "strain as cm": (CLEAN, {"strain_unit": "cm"}, "strain_unit is probably '10 kpc'"),
    "digits lost": (format_table(TABLE, "{:f}"), {}, "zero throughout"),
    "time misplaced": (format_table(TABLE[:, ::-1]), {}, "time fails to increase"),
    "rounded times": (format_table(np.c_[TIMES_S.round(3), TABLE[:, 1:]]), {}, "give sample_rate_hz"),
    "wrong rate": (CLEAN, {"sample_rate_hz": 4096}, "sample_rate_hz 4096 puts this row"),
    "stray last row": (CLEAN + "0.01 0 0\n", {}, "line 2002: .* lose most of the waveform"),
    "hole": ("".join(LINES[:900] + LINES[930:]), {}, "line 901: time jumps by 0.0031 s"),
    "bounce in ms": (CLEAN, {"bounce_time": 50}, "leave no signal"),
    "no match": (None, {"name": "nothing.dat"}, "no file matches .*nothing.dat"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_error_names_the_cause(load_waveform, case):
    content, layout, message = INVALID_FILES[case]
    with pytest.raises(CcsnError, match=message):
        load_waveform(content, **layout)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colums": []}, "Did you mean 'columns'"),
        ({"columns": ["time", "h_plus"]}, "Did you mean 'hplus'"),
        ({"columns": ["time", "hcross"]}, "also needs hplus"),
        ({"columns": ["time", "hplus", "hplus"]}, "named twice"),
        ({"columns": ["hplus"]}, "sample_rate_hz"),
        ({"strain_unit": "10"}, "such as '10 kpc'"),
        ({"strain_unit": None}, "take strain_unit"),
        ({"axisymmetric": True}, "'hplus' alone"),
        ({"bounce_time": True}, "does not take a boolean"),
        ({"labels": "s{mass}_*"}, "progenitor_mass_msun"),
    ],
)
def test_invalid_declaration_is_rejected(change, message):
    with pytest.raises(ValidationError, match=message):
        CatalogSpec(**{"files": "*", **LAYOUT, **change})


@pytest.mark.parametrize("simulations", ["{name}/*", "{name}/?.npy", {"s9.6": "s9.6/*", "s20": ["s20/x.npy", "s20/y"]}])
def test_simulations_patterns_group_observer_directions(tmp_path, simulations):
    for index, name in enumerate(["s20/x", "s20/y", "s9.6/x"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", TABLE * [1, index + 1, 1])
    spec = CatalogSpec(files=f"{tmp_path}/*/*.npy", simulations=simulations, **LAYOUT)
    assert CatalogSpec.model_validate_json(spec.model_dump_json()) == spec
    found = [(waveform.name, waveform.simulation) for waveform in load_family("mine", {"mine": spec}, CROP)]
    assert found == [("s20/x", "s20"), ("s20/y", "s20"), ("s9.6/x", "s9.6")]
    with pytest.raises(CcsnError, match="matches nothing under `simulations`"):
        load_declared_family(spec.files, simulations={"s20": "s20/*"})


def test_copies_of_a_file_are_one_simulation(tmp_path, caplog):
    for name in "ab":
        (tmp_path / f"{name}.dat").write_text(CLEAN)
    assert [waveform.simulation for waveform in load_declared_family(tmp_path / "*.dat")] == ["a", "a"]
    assert "identical to a" in caplog.text


@pytest.mark.parametrize("number_format", ["{:.5e}", "{:.6g}", "{:.9f}", "{!r}"])
def test_file_truncated_in_its_last_number_is_rejected_or_accurate(load_waveform, number_format):
    table = np.c_[TIMES_S, np.sin(1900 * TIMES_S), 7.79974e-5 * np.cos(10 * TIMES_S)].tolist()
    text = format_table(table, number_format).rstrip()
    complete = load_waveform(text, strain_unit="cm").basis
    for length in range(text.rindex(" ") + 2, len(text)):
        try:
            truncated = load_waveform(text[:length], strain_unit="cm").basis
        except CcsnError as error:
            assert "line 2001" in str(error)
        else:
            np.testing.assert_allclose(truncated[1], complete[1], atol=0.01 * abs(complete[1]).max())


def test_truncated_exponent_is_rejected_after_an_editor_adds_a_line_ending(load_waveform):
    table = np.c_[TIMES_S, np.sin(1900 * TIMES_S), 7.79974e-2 * np.cos(10 * TIMES_S)].tolist()
    with pytest.raises(CcsnError, match=r"line 2001.*inside its last number"):
        load_waveform(format_table(table, "{:.5e}").rstrip().removesuffix("e-02") + "\n", strain_unit="cm")


def test_lossy_crop_requires_a_bounce_time(load_waveform):
    with pytest.raises(CcsnError, match=r"50% of the energy.*Give bounce_time"):
        load_waveform(CLEAN, crop=CropSettings(4096, 0.1, 0.1, 0.1))


@pytest.mark.parametrize(
    ("layout", "expected_s"),
    [
        ({}, np.nan),
        ({"bounce_time": 0.12}, 0.05),
        ({"bounce_time": -0.01}, -0.01),
        ({"bounce_time": 0.1, "start_time": 0.02}, 0.08),
    ],
)
def test_bounce_time_is_relative_to_the_first_kept_sample(load_waveform, layout, expected_s):
    assert load_waveform(CLEAN, **layout).bounce_s == pytest.approx(expected_s, nan_ok=True)


def test_labels_are_parsed_from_file_names(load_waveform):
    waveform = load_waveform(CLEAN, "s9.6_SFHo.dat", labels="s{progenitor_mass_msun}_{equation_of_state}")
    assert waveform.labels == {"progenitor_mass_msun": 9.6, "equation_of_state": "SFHo"}
    with pytest.raises(CcsnError, match="does not match `labels`"):
        load_waveform(CLEAN, labels="s{progenitor_mass_msun}")
