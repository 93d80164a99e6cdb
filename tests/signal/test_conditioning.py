import numpy as np
import pytest
from scipy import signal

from ccsn_schema import CcsnError
from ccsn_signal import read_strain, whiten_block, whiten_strain
from tests.support.strain_files import (
    BULK_GAPS,
    BULK_GLITCH_S,
    START_GPS,
    color,
    compute_model_psd,
    make_burst,
    make_strain,
    write_bulk_file,
    write_gwosc_file,
)


def read_samples(samples, sample_rate_hz=1024, start_gps=START_GPS, **options):
    from pycbc.types import TimeSeries

    return read_strain({"H1": TimeSeries(samples, 1 / sample_rate_hz, epoch=start_gps)}, **options)


def get_band_fraction(whitened):
    return 2 * (whitened.band_hz[1] - whitened.band_hz[0]) / whitened.sample_rate_hz


@pytest.mark.parametrize("detector", ["H1", "L1"])
def test_recorded_strain_whitens_as_in_gwpy(detector, strain_dir):
    from gwpy.timeseries import TimeSeries

    (path,) = (strain_dir / "gwosc").glob(f"*{detector}*-1126259446-32.hdf5")
    series = TimeSeries.read(path, format="hdf5.gwosc")
    asd = series.asd(2, 1, method="median")
    asd.value[(asd.frequencies.value < 24) | (asd.frequencies.value >= 1600)] = np.inf
    expected = series.whiten(asd=asd, fduration=2).value[4096:-4096]
    (whitened,) = whiten_strain(read_strain(path), band_hz=(24, 1600), smooth=False)
    assert np.corrcoef(whitened.samples[0], expected)[0, 1] > 0.999
    assert whitened.samples.std() == pytest.approx(expected.std(), rel=0.01)
    assert whitened.to_gwpy()[detector].span == (1126259447, 1126259477)


def test_the_band_ends_below_the_roll_off_and_lines_are_suppressed(strain_dir):
    for whitened in whiten_strain(read_strain(strain_dir / "gwpy")):
        assert 1600 < whitened.band_hz[1] < 1700
        frequencies_hz, psd = signal.welch(whitened.samples, 4096, nperseg=4 * 4096)
        assert (psd * 2048).max() < 3
        assert (psd * 2048)[:, (frequencies_hz < 20) | (frequencies_hz > 1700)].max() < 1e-3


def test_a_low_pass_at_any_frequency_ends_the_band():
    samples = make_strain(32, 4096)
    assert read_samples(samples, 4096).split_blocks()[0].max_frequency_hz == 2044
    filtered = signal.sosfiltfilt(signal.butter(24, 900, fs=4096, output="sos"), samples)
    assert 700 < read_samples(filtered, 4096).split_blocks()[0].max_frequency_hz < 880


@pytest.mark.parametrize("duration_s", [32, 66])
def test_the_filter_gives_unit_density_and_the_optimal_snr_on_independent_noise(duration_s):
    (block,) = read_samples(make_strain(duration_s, 2048), 2048).split_blocks()
    whitened = whiten_block(block, band_hz=(24, 1000))
    frequencies_hz = np.fft.rfftfreq(3000, 1 / 2048)
    density = compute_model_psd(frequencies_hz) / whitened.compute_effective_psd(3000)[0]
    in_band = density[(frequencies_hz > 26) & (frequencies_hz < 998)]
    assert in_band.mean() == pytest.approx(1, abs=0.025)
    assert in_band.mean() / np.sqrt(np.mean(in_band**2)) > 0.993  # the share of a matched filter's SNR that is kept


@pytest.mark.parametrize(("input_hz", "output_hz"), [(1024, 1024), (4096, 1024), (1024, 4096), (2500, 2048)])
def test_resampling_keeps_a_burst_at_its_time_and_snr(input_hz, output_hz):
    start_offset_s, burst_s = 0.3141, 20.0
    samples = make_strain(40, input_hz, bursts=[(burst_s - start_offset_s, 2000)])
    (whitened,) = whiten_strain(read_samples(samples, input_hz, START_GPS + start_offset_s), output_hz, (24, 500))
    assert (whitened.start_gps * output_hz) % 1 == 0
    expected = make_burst(4, output_hz, 2, 2000)
    first = whitened.get_index(START_GPS + burst_s - 2)
    found = whitened.samples[0, first : first + len(expected)]
    assert np.linalg.norm(found) == pytest.approx(2000, rel=0.1)
    assert found @ expected / (2000 * np.linalg.norm(found)) > 0.995  # a shift of 0.1 ms would fail


def test_the_response_whitens_a_signal_as_the_strain_is_whitened():
    noise, burst = make_strain(40), color(make_burst(40, 1024, 20, 30), 1024)
    veto = [(START_GPS + 17, START_GPS + 23)]  # keeps the burst out of the PSD
    without, with_burst = (
        whiten_block(read_samples(each, veto=veto).split_blocks()[0]) for each in (noise, noise + burst)
    )
    expected = np.fft.irfft(without.compute_response(4096)[0] * np.fft.rfft(burst[18 * 1024 : 22 * 1024]))
    found = (with_burst.samples - without.samples)[0, without.get_index(START_GPS + 18) :][:4096]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_psd_follows_a_change_in_sensitivity():
    samples = make_strain(512) * np.linspace(1, 3, 512 * 1024)
    (whitened,) = whiten_strain(read_samples(samples))
    variances = [part.var() for part in np.array_split(whitened.samples[0], 8)]
    np.testing.assert_allclose(variances, get_band_fraction(whitened), rtol=0.05)


def test_a_bulk_file_gives_finite_strain_that_touches_no_gap(tmp_path):
    segments = whiten_strain(read_strain(write_bulk_file(tmp_path, "H1")))
    spans = [(segment.start_gps - START_GPS, segment.end_gps - START_GPS) for segment in segments]
    assert spans == [(101, 1499), (1502, 2999), (3301, 4095)]
    assert not any(start < gap_end and end > gap_start for start, end in spans for gap_start, gap_end in BULK_GAPS)
    for segment in segments:
        is_glitch = np.abs(segment.times - START_GPS - BULK_GLITCH_S) < 1
        noise = segment.samples[0, ~is_glitch] / np.sqrt(get_band_fraction(segment))
        assert np.abs(noise).max() < 6 and noise.std() == pytest.approx(1, abs=0.01)
        if is_glitch.any():
            assert np.linalg.norm(segment.samples[0, is_glitch]) == pytest.approx(1000, rel=0.05)


def test_a_gate_scales_a_loud_transient_and_nothing_else():
    strain = read_samples(make_strain(40, bursts=[(10, 1000), (30, 40)]))
    (plain,), (gated,) = whiten_strain(strain), whiten_strain(strain, gate_sigma=50)
    sigma = np.sqrt(get_band_fraction(plain))
    ((detector, start, end, peak_sigma),) = gated.gates
    assert detector == "H1" and start < START_GPS + 10 < end < start + 0.5
    assert peak_sigma == pytest.approx(np.abs(plain.samples).max() / sigma)
    assert np.abs(gated.samples).max() == pytest.approx(50 * sigma)
    is_far = np.abs(plain.times - START_GPS - 10) > 0.5
    np.testing.assert_array_equal(gated.samples[:, is_far], plain.samples[:, is_far])


def test_blocks_cover_the_coincident_time_of_detectors_with_different_rates(tmp_path):
    write_gwosc_file(tmp_path, "H1", make_strain(200), failed={"BURST_CAT2": [(50, 52)]})
    write_gwosc_file(tmp_path, "L1", make_strain(200, 2048).astype(np.float32), 2048, START_GPS + 20, gaps=[(100, 101)])
    segments = whiten_strain(read_strain(tmp_path))
    spans = [(segment.start_gps - START_GPS, segment.end_gps - START_GPS) for segment in segments]
    assert spans == [(21, 49), (53, 119), (122, 199)]
    for segment in segments:
        assert (segment.detectors, segment.sample_rate_hz) == (("H1", "L1"), 1024)
        np.testing.assert_allclose(segment.samples.var(axis=1), get_band_fraction(segment), rtol=0.04)


def test_bad_settings_are_named():
    strain = read_samples(make_strain(20))
    cases = {
        "below 508 Hz": {"band_hz": (600, 900)},
        "positive whole number": {"sample_rate_hz": 1000.5},
        "at least 16 s": {"psd_duration_s": 4},
        "gate_sigma": {"gate_sigma": 0},
    }
    for message, options in cases.items():
        with pytest.raises(CcsnError, match=message):
            whiten_strain(strain, **options)
