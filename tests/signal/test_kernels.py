"""The compiled kernels against NumPy and SciPy in float64, and the cache of their machine code."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal, stats

from ccsn_datagen.utils.normal_deviates import fill_normal
from ccsn_schema.format.manifest import Spectrogram
from ccsn_signal.fft import irfft
from ccsn_signal.kernels.transforms import compute_inverse_transform, compute_spectrograms

TRANSFORM_PROGRAM = """
import sys
import numpy as np
from ccsn_signal.kernels.transforms import compute_inverse_transform
for length in map(int, sys.argv[1:]):
    impulse = compute_inverse_transform(np.ones((1, length // 2 + 1), np.complex64), length)
    assert np.allclose(impulse, np.eye(length)[0] * length**0.5, atol=1e-5)
"""


@pytest.mark.parametrize(
    ("length", "samples"),
    [(6, 6), (8, 8), (10, 9), (16, 3), (90, 90), (38, 38), (2002, 1001), (6144, 6144), (21600, 20970), (2**17, 99999)],
)
def test_inverse_transform_matches_numpy_and_ducc0_for_any_batch(length, samples):
    spectra = np.random.default_rng(length).standard_normal((11, length + 2), np.float32).view(np.complex64)
    guarded = np.full((13, samples), 7, np.float32)
    actual = compute_inverse_transform(spectra, samples, guarded[1:-1])
    np.testing.assert_allclose(actual, np.fft.irfft(spectra.astype(complex), norm="ortho")[:, :samples], atol=3e-6)
    np.testing.assert_allclose(actual, irfft(spectra, length)[:, :samples], atol=3e-6)
    assert (guarded[[0, -1]] == 7).all()
    for rows in (slice(0, 0), slice(3, 4), slice(1, None, 2)):
        np.testing.assert_allclose(compute_inverse_transform(spectra[rows], samples), actual[rows], atol=2e-6)


def test_unsuitable_output_array_is_rejected():
    for out in (np.empty((2, 16), np.float32), np.empty((3, 16)), np.empty((3, 32), np.float32)[:, ::2]):
        with pytest.raises(ValueError, match="C-contiguous float32 array of shape"):
            compute_inverse_transform(np.ones((3, 9), np.complex64), 16, out)


@pytest.mark.parametrize(
    ("length", "hop", "samples", "floor"),
    [(510, 20, 20970, 0.01), (8, 1, 15, 1e-6), (64, 100, 1999, 3.0), (63, 5, 400, 0.01), (64, 20, 130, 0.01)],
)
@pytest.mark.parametrize("amplitude", [0, 1, 1e4])
def test_spectrogram_matches_numpy(length, hop, samples, floor, amplitude):
    settings = Spectrogram(window_samples=length, hop_samples=hop, power_floor=floor)
    series = amplitude * np.random.default_rng(length).standard_normal((2, samples), np.float32)
    guarded = np.full((4, *settings.get_image_shape(samples)), 7, np.float32)
    compute_spectrograms(series, settings, guarded[1:-1])
    window = signal.get_window("hann", length)
    frames = np.lib.stride_tricks.sliding_window_view(series.astype(float), length, axis=1)[:, ::hop]
    expected = np.abs(np.fft.rfft(frames * window / np.linalg.norm(window))).mT
    actual = np.exp(guarded[1:-1].astype(float) / 2)
    np.testing.assert_allclose(actual, np.sqrt(expected**2 + floor), rtol=2e-6, atol=2e-6 * amplitude)
    assert (guarded[[0, -1]] == 7).all()


def test_spectrogram_of_overflowing_power_is_not_finite():
    image = np.empty((9, 8), np.float32)
    settings = Spectrogram(window_samples=16, hop_samples=1, power_floor=1)
    compute_spectrograms(np.full(23, 1e25, np.float32), settings, image)
    assert not np.isfinite(image[0]).any()


@pytest.mark.parametrize("count", [1, 6, 300_003])
def test_deviates_are_normal_quantiles_of_numpys_sfc64_stream(count):
    generators = [np.random.SFC64(seed) for seed in range(3)]
    actual = np.empty((3, count), np.float32)
    fill_normal(np.array([generator.state["state"]["state"] for generator in generators]), actual)
    for generator, row in zip(generators, actual, strict=True):
        cells = generator.random_raw((count + 3) // 4).view(np.uint16)[:count]
        probability = (cells // 2 + 0.5) / 2**16
        probability[cells < 8] = ((generator.random_raw((cells < 8).sum()) >> 11) + 0.5) / 2**53 * 4 / 2**16
        expected = stats.norm.ppf(probability, scale=0.5**0.5) * np.where(cells % 2, -1, 1)
        assert np.array_equal(row, expected.astype(np.float32))


def test_cached_kernels_of_different_sizes_are_kept_apart(tmp_path):
    def run_transforms(*lengths):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        return subprocess.check_output([sys.executable, "-c", TRANSFORM_PROGRAM, *lengths], text=True, env=environment)

    assert run_transforms("16", "36").count("data saved") == 2
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
    assert run_transforms("36", "16").count("data loaded") == 2
