"""Median PSD estimates, and what is read from them: the continuum, the lines and the anti-aliasing roll-off."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from ccsn_signal.strain.formats import Samples

FFT_DURATION_S = 2  # of each periodogram, and of the whitening filter
MIN_PSD_DURATION_S = 16
NYQUIST_MARGIN_HZ = 4  # the whitening filter's response must fall to zero before the Nyquist frequency

_MIN_PERIODOGRAM_COUNT = 8
_SMOOTHING_BINS = 17
_OUTLIER_SIGMA = 4.0
_LINE_RATIO = 10.0
_LINE_HALF_WIDTH_BINS = 2
_ROLL_OFF_BAND_COUNT = 100
_MIN_ROLL_OFF_HZ = 300.0  # below this the noise of a detector itself falls steeply


def estimate_psd(
    samples: Samples, sample_rate_hz: int, is_usable: NDArray[np.bool_] | None = None
) -> tuple[Samples, int]:
    """The one-sided PSD in 1/Hz by Welch's method with a median, and the number of periodograms in it.

    Periodogram k covers the seconds [k, k + FFT_DURATION_S) with a Hann window. Those without `is_usable[k]` are left
    out, provided that enough remain. The median's bias is from Allen et al. 2012 (FINDCHIRP), Eq. B12.
    """
    length = FFT_DURATION_S * sample_rate_hz
    frames = sliding_window_view(samples, length)[::sample_rate_hz]
    if is_usable is not None and _MIN_PERIODOGRAM_COUNT <= is_usable[: len(frames)].sum() < len(frames):
        frames = frames[is_usable[: len(frames)]]
    window = np.hanning(length + 1)[:-1]
    power = np.empty((length // 2 + 1, len(frames)))
    for first in range(0, len(frames), 8):  # a few at a time stay in the CPU cache
        spectra = fft.rfft(frames[first : first + 8] * window, overwrite_x=True)
        power[:, first : first + 8] = (spectra.real**2 + spectra.imag**2).T
    power.sort()
    count = len(frames)
    median = (power[:, (count - 1) // 2] + power[:, count // 2]) / 2
    odd_count = count - 1 + count % 2
    bias = np.sum(1 / np.arange(odd_count // 2 + 1, odd_count + 1))
    return median * (2 / (bias * sample_rate_hz * (window @ window))), count


def smooth_psd(psd: Samples, periodogram_count: int) -> Samples:
    """Average the continuum over neighbouring bins, keep every significant feature, and widen strong lines.

    The errors of an estimate cost SNR and inflate the variance of whitened noise; averaging removes most of them. A
    line leaks through a finite filter unless the filter also suppresses the bins beside it.
    """
    psd = np.maximum(psd, np.finfo(float).tiny)
    relative_error = 1.5 / np.sqrt(periodogram_count)  # of the median of exponential variables
    local_median = ndimage.median_filter(psd, _SMOOTHING_BINS, mode="mirror")
    # A dip must be twice as deep as a peak: the estimate's logarithm has a long lower tail, and a false dip amplifies.
    limit = 1 + _OUTLIER_SIGMA * relative_error
    is_feature = (psd > limit * local_median) | (psd < local_median / limit**2)
    # Averaging the ratio to the local median follows steep slopes without bias.
    ratio = np.where(is_feature, 1.0, psd / local_median)
    kernel = np.hanning(_SMOOTHING_BINS + 2)[1:-1]
    continuum = local_median * ndimage.convolve1d(ratio, kernel / kernel.sum(), mode="mirror")
    smoothed = np.where(is_feature, psd, continuum)
    broad_median = ndimage.median_filter(psd, 4 * _SMOOTHING_BINS + 1, mode="mirror")
    lines = np.where(psd > _LINE_RATIO * broad_median, psd, 0.0)
    return np.maximum(smoothed, ndimage.maximum_filter1d(lines, 2 * _LINE_HALF_WIDTH_BINS + 1))


def find_max_frequency(psd: Samples, sample_rate_hz: int) -> float:
    """The highest usable frequency: below the roll-off of a low-pass filter, if the data went through one.

    A detector's noise does not fall at high frequencies, so a lasting drop of the ASD is taken for a filter.
    """
    nyquist_hz = sample_rate_hz / 2
    width_hz = nyquist_hz / _ROLL_OFF_BAND_COUNT
    edges = np.linspace(0, len(psd) - 1, _ROLL_OFF_BAND_COUNT + 1).astype(int)
    asd = np.sqrt([np.median(band) for band in np.split(psd, edges[1:-1])])
    for index in range(max(4, int(np.ceil(_MIN_ROLL_OFF_HZ / width_hz))), _ROLL_OFF_BAND_COUNT - 1):
        reference = np.median(asd[int(0.7 * index) : int(0.9 * index)])
        if asd[index] < 0.3 * reference and np.quantile(asd[index:], 0.75) < 0.3 * reference:
            return float(edges[np.flatnonzero(asd[:index] >= 0.9 * reference)[-1] - 1] / FFT_DURATION_S)
    return nyquist_hz - NYQUIST_MARGIN_HZ
