"""Each detector's evidence for each template and time.

A record holds all that both stages need of one second of one detector. `Records` arrays have one row per record.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ccsn_training.models.common.stft import build_sine_window, compute_power, compute_stft
from ccsn_training.models.common.templates import BankConfig, PowerTemplates, compute_log_prior
from ccsn_training.models.network.detector_pairs import MAX_DELAY_SAMPLES, SAMPLE_RATE_HZ
from ccsn_training.models.network.normalization import BIN_COUNT, NormalizedStrain

BANK_CONFIGS = (  # the templates last:
    BankConfig(window_samples=16, unpooled_bins=8, frames=6, stride_frames=2, template_count=10),  # 12 ms
    BankConfig(window_samples=64, unpooled_bins=8, frames=5, stride_frames=1, template_count=20),  # 39 ms
    BankConfig(window_samples=128, unpooled_bins=16, frames=16, stride_frames=2, template_count=96),  # 0.25 s
    BankConfig(window_samples=256, unpooled_bins=16, frames=26, stride_frames=2, template_count=128),  # 0.81 s
)
STRAIN_MARGIN_SAMPLES = 2432
"""A record's strain extends this far on both sides of its second, for the longest excerpt of stage 2."""
ASD_BIN_HZ = 16
MIN_LOG_PROBABILITY = -40.0
"""Smaller terms of a sum are raised to this, since denormal numbers are slow."""
_MAX_EXPONENT = 60.0  # far from overflow and from denormal numbers in float32
_CPU_CHUNK_VALUES, _GPU_CHUNK_VALUES = 2**18, 2**25

Records = dict[str, Tensor]
"""
strain: [records, SAMPLE_RATE_HZ + 2 * STRAIN_MARGIN_SAMPLES], normalized.
log_asd: [records, BIN_COUNT / ASD_BIN_HZ].
log_bayes_factors: [records, banks], of this detector alone.
log_ratios_BANK: [records, time steps + 2 * margin steps, templates], the log likelihood ratios.
noise_power_BANK: [records, frequency bins], the mean power of a pixel in noise.
"""


def get_step_samples(config: BankConfig) -> int:
    return config.stride_frames * config.window_samples // 2


STEPS_PER_SECOND = tuple(SAMPLE_RATE_HZ // get_step_samples(config) for config in BANK_CONFIGS)


def get_margin_steps(config: BankConfig, delay_samples: int = MAX_DELAY_SAMPLES) -> int:
    return round(delay_samples / get_step_samples(config))


def compute_step_log_priors(banks: Sequence[PowerTemplates]) -> list[Tensor]:
    """Return each bank's log prior [templates] of one time step. They sum to 1 over all banks and one second."""
    log_priors = compute_log_prior(banks).split([bank.config.template_count for bank in banks])
    return [
        log_prior - math.log(SAMPLE_RATE_HZ / get_step_samples(bank.config))
        for bank, log_prior in zip(banks, log_priors, strict=True)
    ]


def build_records(banks: Sequence[PowerTemplates], data: NormalizedStrain) -> Records:
    """Return the records of series [series, (T + 2) * SAMPLE_RATE_HZ], without their first and last second.

    The spectra of `data` are [series, BIN_COUNT]. Record ``i * T + t`` is second t + 1 of series i.
    """
    second_count = data.strain.shape[1] // SAMPLE_RATE_HZ - 2
    crop = SAMPLE_RATE_HZ - STRAIN_MARGIN_SAMPLES
    strain = data.strain[:, crop:-crop].unfold(1, SAMPLE_RATE_HZ + 2 * STRAIN_MARGIN_SAMPLES, SAMPLE_RATE_HZ)
    records = {
        "strain": strain.flatten(0, 1),
        "log_asd": data.log_asd[:, ::ASD_BIN_HZ].repeat_interleave(second_count, 0),
    }
    log_bayes_factors = []
    for index, (bank, log_prior) in enumerate(zip(banks, compute_step_log_priors(banks), strict=True)):
        noise_power = _compute_pixel_noise_power(data.noise_power, bank.config.window_samples)
        log_ratios = _compute_log_ratios(bank, data.strain, noise_power)
        records[f"noise_power_{index}"] = noise_power.repeat_interleave(second_count, 0)
        records[f"log_ratios_{index}"] = log_ratios
        log_bayes_factors.append(_compute_log_sum((_crop_margin(log_ratios, bank.config) + log_prior).flatten(1)))
    return records | {"log_bayes_factors": torch.stack(log_bayes_factors, dim=1)}


def _compute_pixel_noise_power(noise_power: Tensor, window_samples: int) -> Tensor:
    """Smooth `noise_power` [series, BIN_COUNT] by the window's spectrum: [series, window_samples / 2]."""
    window = build_sine_window(window_samples, noise_power.device)
    window_autocorrelation = torch.fft.irfft(compute_power(torch.fft.rfft(window, SAMPLE_RATE_HZ)))
    autocovariance = torch.fft.irfft(noise_power, SAMPLE_RATE_HZ) * window_autocorrelation
    smoothed: Tensor = torch.fft.rfft(autocovariance).real
    return smoothed[:, : BIN_COUNT : SAMPLE_RATE_HZ // window_samples].clamp(min=0)


def _compute_log_ratios(bank: PowerTemplates, strain: Tensor, noise_power: Tensor) -> Tensor:
    """Return [records, steps + 2 * margin steps, templates]. Step k of a second is centred on its sample k * step."""
    config = bank.config
    step_samples, margin_steps = get_step_samples(config), get_margin_steps(config)
    half_span = (config.frames + 1) * config.window_samples // 4 + margin_steps * step_samples
    series = strain[:, SAMPLE_RATE_HZ - half_span : half_span - SAMPLE_RATE_HZ - step_samples]
    power = compute_power(compute_stft(series, config.window_samples, pad=False))
    excess = (power - noise_power[:, None]) @ bank.pooling  # [series, frames, cells]

    weight, mean, _, _ = bank.compute_filters()
    cell_variance = weight.square().sum(1)  # [templates, cells]
    in_band_fraction = noise_power.square() @ bank.pooling @ cell_variance.T / (cell_variance @ bank.pooling.sum(0))
    cell_count = excess.shape[2]
    windows = excess.flatten(1).unfold(1, config.frames * cell_count, config.stride_frames * cell_count)
    log_ratios = windows.contiguous() @ weight.flatten(1).T + (in_band_fraction * mean / config.stream_count)[:, None]
    steps_per_second = SAMPLE_RATE_HZ // step_samples
    return log_ratios.unfold(1, steps_per_second + 2 * margin_steps, steps_per_second).mT.flatten(0, 1)


def _crop_margin(log_ratios: Tensor, config: BankConfig, kept_steps: int = 0) -> Tensor:
    crop = get_margin_steps(config) - kept_steps
    return log_ratios[:, crop : log_ratios.shape[1] - crop]


def select_ratios(records: Records, bank_index: int, index: Tensor, max_delay_samples: int) -> Tensor:
    """Return the ratios [n, steps * templates] of the records `index` [n], averaged over a range of delays.

    Each is limited to the exponential of `_MAX_EXPONENT`.
    """
    return _average_ratios(_select_with_margin(records, bank_index, index, max_delay_samples), bank_index)


def select_log_ratios(records: Records, bank_index: int, index: Tensor, max_delay_samples: int = 0) -> Tensor:
    """Return the log of `select_ratios`, without its limit, as [n, steps, templates]."""
    padded = _select_with_margin(records, bank_index, index, max_delay_samples)
    if padded.shape[1] == STEPS_PER_SECOND[bank_index]:
        return padded
    loud = (padded.amax((1, 2)) > _MAX_EXPONENT).nonzero()[:, 0]
    loud_by_delay = _unfold_delays(padded[loud], bank_index).contiguous()
    averages = _average_ratios(padded, bank_index).log_()
    averages[loud] = _compute_log_sum(loud_by_delay) - math.log(loud_by_delay.shape[1])
    return averages.unflatten(1, (STEPS_PER_SECOND[bank_index], -1))


def _select_with_margin(records: Records, bank_index: int, index: Tensor, max_delay_samples: int) -> Tensor:
    config = BANK_CONFIGS[bank_index]
    margin_steps = get_margin_steps(config, max_delay_samples)
    return _crop_margin(records[f"log_ratios_{bank_index}"], config, margin_steps).index_select(0, index)


def _unfold_delays(padded: Tensor, bank_index: int) -> Tensor:
    """[n, steps + 2 * margin steps, templates] -> [n, delays, steps * templates]."""
    template_count = padded.shape[2]
    return padded.flatten(1).unfold(1, STEPS_PER_SECOND[bank_index] * template_count, template_count)


def _average_ratios(padded_log_ratios: Tensor, bank_index: int) -> Tensor:
    """It overwrites `padded_log_ratios`."""
    by_delay = _unfold_delays(padded_log_ratios.clamp_(-_MAX_EXPONENT, _MAX_EXPONENT).exp_(), bank_index)
    return by_delay.mean(1) if by_delay.shape[1] > 1 else by_delay[:, 0]


def _compute_log_sum(log_values: Tensor) -> Tensor:
    """``log_values.logsumexp(1)`` without denormal numbers. It overwrites `log_values`."""
    peak = log_values.amax(1, keepdim=True)
    return log_values.sub_(peak).clamp_(min=MIN_LOG_PROBABILITY).exp_().sum(1).log_().add_(peak[:, 0])


def split_into_chunks(rows: Tensor, values_per_row: int) -> tuple[Tensor, ...]:
    """Split `rows` so that a chunk's intermediate tensors fit in the cache of a CPU, or keep a GPU busy."""
    return rows.split((_CPU_CHUNK_VALUES if rows.device.type == "cpu" else _GPU_CHUNK_VALUES) // values_per_row)


def compute_log_sensitivity(log_asd: Tensor) -> Tensor:
    """Return the log SNR of a white burst from 64 to 1024 Hz, up to a constant: [records, bins] -> [records]."""
    return (-2 * log_asd[:, 64 // ASD_BIN_HZ : 1024 // ASD_BIN_HZ]).logsumexp(1) / 2
