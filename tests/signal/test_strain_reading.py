import gzip
import pickle

import numpy as np
import pytest

from ccsn_schema import CcsnError
from ccsn_signal import read_strain
from ccsn_signal.strain import formats
from tests.support.strain_files import START_GPS, make_strain, write_gwosc_file

GW150914_FILE = "H-H1_LOSC_4_V2-1126259446-32"


def get_relative_segments(strain):
    return [(start - START_GPS, end - START_GPS) for start, end in strain.segments]


def get_lost_s(strain):
    return {cut.reason: sum(end - start for start, end in cut.segments) for cut in strain.list_cuts()}


def test_every_recorded_format_gives_the_samples_of_gwpy(strain_dir):
    from gwpy.timeseries import TimeSeries

    hdf5_path = strain_dir / "gwosc" / f"{GW150914_FILE}.hdf5"
    gwpy_path = strain_dir / "gwpy" / "L1-1126259494-128-4096Hz.hdf5"
    cases = [
        (hdf5_path, "H1", TimeSeries.read(hdf5_path, format="hdf5.gwosc")),
        (strain_dir / "other-formats" / f"{GW150914_FILE}.gwf", "H1", TimeSeries.read(hdf5_path, format="hdf5.gwosc")),
        (gwpy_path, "L1", TimeSeries.read(gwpy_path)),
    ]
    for path, detector, expected in cases:
        (recording,) = read_strain(path).recordings[detector]
        samples, start_gps = recording.read()
        assert (start_gps, recording.sample_rate_hz) == (expected.t0.value, 4096)
        np.testing.assert_array_equal(samples, expected.value)
    (recording,) = read_strain(strain_dir / "other-formats" / "*.txt.gz").recordings["V1"]
    assert (recording.start_gps, recording.end_gps) == (1186741846, 1186741878)
    assert recording.read()[0][1] == -3.9454784499618515e-19


def test_recorded_flags_cut_data_and_overlapping_copies_count_once(strain_dir):
    strain = read_strain(strain_dir)
    assert strain.detectors == ("H1", "L1", "V1")
    assert get_lost_s(strain.select(["L1"]))["BURST_CAT2"] == 9
    assert strain.select(["V1"]).segments == [(1186741847, 1186741877)]
    assert strain.recordings["V1"][0].sample_rate_hz == 16384


def test_adjacent_files_join_and_only_the_requested_span_is_read(tmp_path, monkeypatch):
    samples = make_strain(60)
    for index in (2, 0, 1):
        part = samples[index * 20 * 1024 :][: 20 * 1024]
        write_gwosc_file(tmp_path / f"part {index}", "H1", part, start_gps=START_GPS + 20 * index)
    (tmp_path / "segments.txt").write_text("1 2\n")
    spans, read_hdf5 = [], formats._read_hdf5
    monkeypatch.setattr(formats, "_read_hdf5", lambda location, span: spans.append(span) or read_hdf5(location, span))
    for source in (tmp_path, str(tmp_path / "*" / "*.hdf5"), sorted(tmp_path.rglob("*.hdf5"), reverse=True)):
        strain = read_strain(source)
        assert get_relative_segments(strain) == [(1, 59)]
    spans.clear()
    read, start_gps = strain.recordings["H1"][0].read(START_GPS + 19, START_GPS + 22)
    assert start_gps == START_GPS + 19 and sum(span.stop - span.start for span in spans) == 3 * 1024
    np.testing.assert_array_equal(read, samples[19 * 1024 : 22 * 1024])


def test_series_and_files_from_gwpy_and_pycbc(tmp_path):
    from gwpy.timeseries import TimeSeries, TimeSeriesDict
    from pycbc.types import TimeSeries as PycbcSeries

    samples, start_gps = make_strain(100), START_GPS + 0.25
    series = TimeSeries(samples, t0=start_gps, sample_rate=1024, name="K1:CAL-STRAIN")
    pycbc_series = PycbcSeries(samples, 1 / 1024, epoch=start_gps)
    pycbc_series.save(str(tmp_path / "K1.hdf"))
    series.write(tmp_path / "gwpy.h5")
    series.write(tmp_path / "frames.gwf")
    for source in (series, [series], TimeSeriesDict({series.name: series}), {"K1": pycbc_series}, *tmp_path.iterdir()):
        strain = read_strain(source)
        assert get_relative_segments(strain) == [(1.25, 99.25)]
        np.testing.assert_array_equal(strain.recordings["K1"][0].read()[0], samples)
    assert len(pickle.dumps(read_strain(series).split_blocks(16)[0])) < samples.nbytes / 5
    with pytest.raises(CcsnError, match="does not name its detector"):
        read_strain(pycbc_series)


def test_a_file_with_two_channels_of_a_detector_needs_a_choice(tmp_path):
    from gwpy.timeseries import TimeSeries, TimeSeriesDict

    names = ["H1:CALIB_STRAIN", "H1:CALIB_STRAIN_CLEAN"]
    series = {
        name: TimeSeries(make_strain(20, seed=seed), t0=START_GPS, sample_rate=1024, name=name)
        for seed, name in enumerate(names)
    }
    TimeSeriesDict(series).write(path := tmp_path / "both.gwf")
    with pytest.raises(CcsnError, match="several channels of one detector"):
        read_strain(path)
    samples, _ = read_strain(path, channels=names[1:]).recordings["H1"][0].read()
    np.testing.assert_array_equal(samples, series[names[1]].value)


def test_the_summary_attributes_every_lost_second_once(tmp_path):
    samples = make_strain(300)
    samples[250 * 1024 : 251 * 1024] = 0  # filled with zeros, and not flagged
    failed = {"BURST_CAT2": [(50, 55)], "NO_BURST_HW_INJ": [(53, 60)], "CBC_CAT3": [(70, 90)], "CW_CAT1": [(0, 300)]}
    path = write_gwosc_file(tmp_path, "L1", samples, gaps=[(100, 110), (120, 130)], failed=failed)
    strain = read_strain(path, segments=[(START_GPS + 20, START_GPS + 999)], veto=[(START_GPS + 200, START_GPS + 202)])
    assert get_relative_segments(strain) == [(21, 49), (61, 99), (131, 199), (203, 249), (252, 299)]
    assert get_lost_s(strain) == {
        "outside the segment list": 20,
        "gaps": 21,
        "veto list": 2,
        "BURST_CAT2": 5,
        "NO_BURST_HW_INJ": 5,
        "segments under 16 s": 10,
        "filter edges": 10,
    }
    assert strain.format_summary().startswith("L1: 227 s analysable of 300 s (lost: outside the segment list 20 s,")
    assert get_lost_s(read_strain(path, flags=["CBC_CAT3"]))["CBC_CAT3"] == 20


def test_overlapping_files_must_agree(tmp_path):
    from scipy.signal import resample

    samples = make_strain(40)
    first = write_gwosc_file(tmp_path, "H1", samples[: 30 * 1024])
    copy = write_gwosc_file(tmp_path, "H1", samples[10 * 1024 :].astype(np.float32), start_gps=START_GPS + 10)
    assert get_relative_segments(read_strain([first, copy, first])) == [(1, 39)]
    faster = write_gwosc_file(tmp_path / "faster", "H1", resample(samples, 40 * 2048), 2048)
    assert [recording.sample_rate_hz for recording in read_strain([first, faster]).recordings["H1"]] == [2048]
    samples[29 * 1024] += 1e-22
    changed = write_gwosc_file(tmp_path / "changed", "H1", samples)
    unrelated = write_gwosc_file(tmp_path / "unrelated", "H1", make_strain(40, 2048, seed=1), 2048)
    for other in (changed, unrelated):
        with pytest.raises(CcsnError, match=f"overlap in H1 from GPS {START_GPS}.000 to .* disagree"):
            read_strain([first, other])


def test_bad_input_is_named(tmp_path):
    path = write_gwosc_file(tmp_path, "H1", make_strain(10))
    (tmp_path / "truncated.hdf5").write_bytes(path.read_bytes()[:5000])
    (tmp_path / "notes.txt").write_text("1 2\n")
    (tmp_path / "empty").mkdir()
    header = "# strain for H1\n# This file has 1024 samples per second\n# starting GPS 1000 duration 32\n1e-21\n"
    (tmp_path / "short.txt.gz").write_bytes(gzip.compress(header.encode()))
    cases = {
        "no strain for L1: the input holds H1": lambda: read_strain(path, ["H1", "L1"]),
        "(?s)a PSD needs 16 s.*segments under 16 s 10 s": lambda: read_strain(path).split_blocks(),
        "Cannot read strain from .*truncated.hdf5": lambda: read_strain(tmp_path / "truncated.hdf5"),
        "notes.txt holds no strain": lambda: read_strain(tmp_path / "notes.txt"),
        "has 1 samples, but its header implies 32,768": lambda: read_strain(tmp_path / "short.txt.gz"),
        "no strain files in": lambda: read_strain(tmp_path / "empty"),
        "No file or directory matches": lambda: read_strain(tmp_path / "*.gwf"),
        "Did you mean 'BURST_CAT2'": lambda: read_strain(path, flags=["BURSTCAT2"]),
        "needs a sample rate of 3200 Hz": lambda: read_strain(path, min_sample_rate_hz=3200),
        "No file has the channel 'H1:OTHER'": lambda: read_strain(path, channels=["H1:OTHER"]),
        "found ndarray": lambda: read_strain(np.zeros(9)),
    }
    for message, call in cases.items():
        with pytest.raises(CcsnError, match=message):
            call()
