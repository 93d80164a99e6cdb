"""Excess power in time-frequency boxes, the classical burst search (Anderson et al. 2001, gr-qc/0008066)."""

import math
from collections.abc import Iterator
from typing import Never

import numpy as np
import torch
from torch import Tensor

from ccsn_training.models.base import Model, Output
from ccsn_training.models.common.log_odds import compute_soft_maximum
from ccsn_training.models.common.projection import compute_triangle_basis
from ccsn_training.spec import DataSpec

MIN_BANDWIDTH_HZ = 16
TEMPERATURE = 2.0
"""Of the soft maximum over the boxes' significances, which accumulates a track that crosses many boxes."""


def compute_negative_log_p_value(energy: Tensor, dof: Tensor) -> Tensor:
    """Return ``-ln P(chi-squared > energy)`` by Barndorff-Nielsen's saddle-point formula, which cannot underflow.

    `energy` is clamped from below at a quarter of a standard deviation above the mean.
    """
    relative_std = (2 / dof).sqrt()
    excess = (energy / dof - 1).clamp(min=relative_std / 4)
    root = (dof * (excess - excess.log1p())).sqrt()
    return -torch.special.log_ndtr(-root - (excess / relative_std / root).log() / root)


def iterate_box_sums(power: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each duration of 1, 2, 4, ... steps of `power` [time, ...], and the sums over boxes of that duration.

    Boxes start at every step, or at every quarter of their duration if that is longer.
    """
    duration, hop, step_count = 1, 1, len(power)
    while duration <= step_count:
        yield duration, power
        if duration >= 4:
            power, hop = power[::2], 2 * hop
        power = power[: -(duration // hop)] + power[duration // hop :]
        duration *= 2


def build_signal_projection(spec: DataSpec, frequencies_hz: np.ndarray) -> Tensor:
    """Return orthonormal rows that span all signals, [streams, detectors, frequencies].

    They span all channels except the null stream of a triangle. That needs known noise curves, so recorded noise keeps
    all channels.
    """
    projection = torch.eye(len(spec.detectors))[..., None].repeat(1, 1, len(frequencies_hz))
    triangle = spec.find_triangle()
    if not triangle or spec.noise_source == "recorded":
        return projection
    basis = compute_triangle_basis(torch.from_numpy(spec.interpolate_asd(frequencies_hz)[:, triangle]).float())
    plane = torch.einsum("fsk,kdf->sdf", basis[:, :2], projection[triangle])
    return torch.cat([plane, projection[[index for index in range(len(projection)) if index not in triangle]]])


class ExcessPower(Model[Never]):
    """Ranks a row by its most significant boxes.

    The spectrum is divided into half-overlapping bands of 2^k bins. A band's inverse transform has independent samples,
    so the energy of consecutive samples is exactly chi-squared in noise. The loudest box of each band and duration gets
    its p-value times a trials factor. The trials are distributed over the bands as 1 / frequency, so that every octave
    has equal weight.
    """

    projection: Tensor
    dof: Tensor
    log_trials: Tensor

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__(spec, preset)
        self.complex_bins = slice(1, (spec.samples + 1) // 2)  # the two real bins have another distribution
        frequencies_hz = np.fft.rfftfreq(spec.samples, 1 / spec.sample_rate_hz)[self.complex_bins]
        projection = math.sqrt(2) * build_signal_projection(spec, frequencies_hz)
        self.register_buffer("projection", projection.repeat_interleave(2, dim=2))  # real and imaginary parts
        self.bin_count = max(2, spec.samples // 2)
        min_width = min(MIN_BANDWIDTH_HZ * spec.samples / spec.sample_rate_hz, self.bin_count // 2)
        self.widths = [2**k for k in range(1, self.bin_count.bit_length()) if 2**k >= min_width]
        dof, log_trials = [], []
        for width in self.widths:
            centers = torch.arange(1.0, math.ceil(2 * self.bin_count / width))
            for duration, sums in iterate_box_sums(torch.zeros(width)):
                dof.append(torch.full_like(centers, 2 * len(projection) * duration))
                log_trials.append((len(sums) * centers * (1 / centers).sum()).log())
        self.register_buffer("dof", torch.cat(dof))
        self.register_buffer("log_trials", torch.cat(log_trials))

    def compute_max_box_energies(self, strain: Tensor) -> Tensor:
        """[B, D, N] -> [B, len(dof)]: for each width, duration and band, the largest energy of a box."""
        channels = torch.view_as_real(torch.fft.rfft(strain, norm="ortho")[..., self.complex_bins]).flatten(2)
        streams = strain.new_zeros(len(strain), len(self.projection), 2 * self.bin_count + self.widths[-1])
        for channel, weight in zip(channels.split(1, dim=1), self.projection.unbind(1), strict=True):
            streams[..., : channel.shape[2]].addcmul_(channel, weight)
        spectrum = torch.view_as_complex(streams.unflatten(2, (-1, 2)))
        maxima = []
        for width in self.widths:
            bands = spectrum[..., : self.bin_count + width // 2 - 1].unfold(2, width, width // 2)
            squares = torch.view_as_real(torch.fft.ifft(bands, norm="ortho")).square_().sum(1)
            power = (squares[..., 0] + squares[..., 1]).flatten(0, 1).T.contiguous()  # [time, B * bands]
            maxima += [energy.amax(0).view(len(strain), -1) for _, energy in iterate_box_sums(power)]
        return torch.cat(maxima, dim=1)

    def infer(self, strain: Tensor) -> Output:
        significance = compute_negative_log_p_value(self.compute_max_box_energies(strain), self.dof) - self.log_trials
        return Output(compute_soft_maximum(significance, TEMPERATURE))
