import h5py
import numpy as np
import pytest

from ccsn_schema import CcsnError
from ccsn_schema.dataset.triggers import read_triggers
from ccsn_search import run_search
from tests.support import start_process, wait_until
from tests.support.browser import open_page
from tests.support.servers.gwosc_server import serve_gwosc
from tests.support.strain_files import START_GPS, make_strain, write_gwosc_file

GW170814_GLITCH_GPS = 1186741855.77


@pytest.fixture(scope="module")
def recorded_search(run, strain_dir, tmp_path_factory):
    """The directory and the output of a search of the GWOSC files, one of which has markup in its name."""
    directory = tmp_path_factory.mktemp("recorded")
    for index, path in enumerate(sorted((strain_dir / "gwosc").iterdir())):
        (directory / (path.name if index else "<script>alert(1)<b>.hdf5")).symlink_to(path)
    output = run("search", "run", directory, "--detectors", "H1", "L1", "--out", directory / "out").stdout
    return directory / "out", output


@pytest.mark.parametrize(("merger_gps", "delay_ms"), [(1126259462.42, -6.9), (1186741861.52, -8.0)])
def test_known_mergers_are_the_loudest_events_of_their_stretches(recorded_search, merger_gps, delay_ms):
    """The published delays are from Abbott et al. 2016 (arXiv:1602.03837) and 2017 (arXiv:1709.09660)."""
    events = read_triggers(recorded_search[0]).events
    loudest = events[np.abs(events["time"] - merger_gps) < 32][0]
    assert loudest["time"] == pytest.approx(merger_gps, abs=0.05) and loudest["far_exclusive_is_limit"]
    assert 1e3 * (loudest["time_L1"] - loudest["time_H1"]) == pytest.approx(delay_ms, abs=1)


def test_the_glitch_before_gw170814_is_not_significant(recorded_search):
    events = read_triggers(recorded_search[0]).events
    assert (events["p_value"][np.abs(events["time"] - GW170814_GLITCH_GPS) < 1] > 0.1).all()


def test_the_output_starts_with_the_livetime_and_other_tools_read_the_events(recorded_search):
    from gwpy.table import EventTable

    directory, output = recorded_search
    assert output.startswith(
        "Coincident time: 153 s (H1 L1 153 s).\nLowest measurable false-alarm rate: 1 in 6.3 hours"
    )
    assert {path.name for path in directory.iterdir()} == {
        *("index.html", "triggers.h5", "events.csv", "event-1.pdf", "event-2.pdf", "event-3.pdf"),
        *(f"{stem}.{suffix}" for stem in ("background", "significance", "spectra") for suffix in ("pdf", "csv")),
    }
    table = EventTable.read(directory / "triggers.h5", path="events")
    with h5py.File(directory / "triggers.h5") as file:
        assert dict(file.attrs) == {"format_version": 1, "livetime_s": 153, "background_livetime_s": 153 * 148}
        np.testing.assert_array_equal([file["time"], file["stat"]], [table["time"], table["stat"]])
        assert file["var"].shape == (len(table),)
    csv_table = EventTable.read(directory / "events.csv", format="ascii.csv")
    for name in ("time", "stat", "far_hz", "snr_L1"):
        np.testing.assert_array_equal(csv_table[name], table[name])


def test_the_page_loads_in_a_browser_with_no_error_and_no_request(recorded_search):
    with open_page(recorded_search[0] / "index.html") as page:
        page.click("summary")
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        text = page.inner_text("body")
    assert len(widths) == 6 and min(widths) > 500
    assert "1126259462.4" in text and "BURST_CAT2\t0 s\t9 s" in text and "<script>alert(1)<b>.hdf5" in text


def test_a_killed_search_of_downloaded_strain_resumes_with_the_same_result(run, tmp_path, monkeypatch):
    for seed, detector in enumerate(["H1", "L1"]):
        write_gwosc_file(tmp_path / "server", detector, make_strain(300, seed=seed))
    span, directory = (START_GPS + 10, START_GPS + 290), tmp_path / "out"
    arguments = ["run", "--gwosc", *span, "--detectors", "H1", "L1", "--out", directory]
    monkeypatch.setenv("CCSN_CACHE_DIR", str(tmp_path / "cache"))
    with serve_gwosc(tmp_path / "server") as (address, _):
        monkeypatch.setenv("GWOSC_SERVER_URL", address)
        with start_process("search", *arguments):
            wait_until(lambda: list(directory.glob(".search-*/*.npz")))
    assert not (directory / "triggers.h5").exists()
    assert "Resuming: 1 of 2 tasks are done" in run("search", *arguments).stdout
    resumed, expected = read_triggers(directory), run_search(tmp_path / "server", segments=[span])
    assert resumed.record.id == expected.record.id and resumed.livetime_s == 276
    for table in ("events", "background"):
        np.testing.assert_allclose(getattr(resumed, table)["stat"], getattr(expected, table)["stat"], atol=1e-3)


def test_an_output_directory_with_other_content_is_left_alone(tmp_path):
    for seed, detector in enumerate(["H1", "L1"]):
        write_gwosc_file(tmp_path / "strain", detector, make_strain(20, seed=seed))
    (tmp_path / "strain" / "injections.csv").write_text("time\n")
    run_search(tmp_path / "strain", out=tmp_path / "out")
    assert (tmp_path / "out" / "injections.csv").read_text() == "time\n"
    before = (tmp_path / "out" / "triggers.h5").read_bytes()
    with pytest.raises(CcsnError, match="holds a search with other strain, settings or model"):
        run_search(tmp_path / "strain", out=tmp_path / "out", band=(30, 400))
    with pytest.raises(CcsnError, match="is not empty"):
        run_search(tmp_path / "strain", out=tmp_path / "strain")
    assert (tmp_path / "out" / "triggers.h5").read_bytes() == before


MOVED_TRIANGLE_RECIPE = """
interferometers:
  E1: {latitude_deg: -31.4, longitude_deg: 115.7, x_arm_azimuth_deg: 45, y_arm_azimuth_deg: 315}
datasets:
  moved: {extends: test1, snr: 60}
"""


def test_mock_strain_is_searched_with_its_own_geometry(run, tmp_path):
    """By their names, the detectors would be one triangle, with delays of at most two samples."""
    (tmp_path / "moved.yaml").write_text(MOVED_TRIANGLE_RECIPE)
    options = ["--recipes", tmp_path / "moved.yaml", "--duration", "64s", "--inject-every", "10s"]
    run("datagen", "strain", "moved", *options, "--out", tmp_path / "strain")
    result = run_search(tmp_path / "strain", background="0s")
    assert result.record.model.name == "lvk-coherent"
    events = result.events[(result.events["snr_E1"] > 8) & (result.events["snr_E2"] > 8)]
    assert 0.01 < np.abs(events["time_E1"] - events["time_E2"]).max() < 0.043
    with pytest.raises(CcsnError, match="another geometry of E1, E2, E3"):
        run_search(tmp_path / "strain", model="et-coherent")
