"""The coherent statistic of a triangular detector. docs/models.md states it as Eqs. C1-C12."""

from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.coherent import glitch_tests
from ccsn_training.models.common.log_odds import compress_log_ratio, compute_soft_maximum
from ccsn_training.models.common.stft import compute_stft, compute_stokes_parameters
from ccsn_training.models.common.templates import BankConfig, PolarizedTemplateBank, compute_log_prior

BANK_CONFIGS = (  # the comments give the templates' durations at 4096 Hz
    BankConfig(window_samples=16, unpooled_bins=8, frames=6, stride_frames=2, template_count=12),  # 12 ms
    BankConfig(window_samples=64, unpooled_bins=8, frames=5, stride_frames=1, template_count=24),  # 39 ms
    BankConfig(window_samples=128, unpooled_bins=16, frames=16, stride_frames=2, template_count=112),  # 0.25 s
    BankConfig(window_samples=256, unpooled_bins=16, frames=26, stride_frames=2, template_count=160),  # 0.81 s
)
MAX_WINDOW_SAMPLES = BANK_CONFIGS[-1].window_samples
MAX_MORPHOLOGY_LOG_ODDS = 12.0
"""The limit on the morphology term of the glitch log odds, so that the null stream decides for all loud rows."""
NULL_STREAM_MARGIN = 6.0
"""In scoring, the glitch log odds are at least the unit-gain null-stream ratio minus this, for any morphology."""


class Reductions(NamedTuple):
    """Everything that is summed over a row's pixels."""

    evidence: Tensor  # E_k of Eq. C7, [B, templates]
    null_sums: Tensor  # see `NullStreamTest.forward`, [B, 6]
    blip_ratio: Tensor  # Eq. C11 before compression, [B]


class LogOdds(NamedTuple):
    signal: Tensor  # A of Eq. C8: a signal against noise, [B]
    glitch: Tensor  # the first argument of G in Eq. C12: a glitch against a signal, [B]
    glitch_lower_bound: Tensor  # its second argument, applied only in scoring, [B]
    evidence: Tensor  # c(E_k) + ln(pi_k) of Eq. C8, [B, templates]


class CoherentStatistic(nn.Module):
    """The log Bayes factors between a supernova, noise and a glitch.

    Attribute names are keys of stored weights: `softness` and `across_banks` are the temperatures of the soft maxima
    within and across banks, and `blend` holds the coefficients of the morphology term.
    """

    bank_class: ClassVar[type[PolarizedTemplateBank]] = PolarizedTemplateBank
    basis: Tensor

    def __init__(self, basis: Tensor) -> None:
        """`basis` [3, 3] has orthonormal rows: two that span the signal plane, then the null stream."""
        super().__init__()
        self.register_buffer("basis", basis, persistent=False)
        self.banks = cast(list[PolarizedTemplateBank], nn.ModuleList(map(self.bank_class, BANK_CONFIGS)))
        self.null_test = glitch_tests.NullStreamTest(basis)
        self.softness = nn.Parameter(torch.tensor(1.0))
        self.blips = glitch_tests.BlipTemplates(basis)
        self.blend = nn.Parameter(torch.tensor([0.6, -0.7, -0.3]))
        self.across_banks = nn.Parameter(torch.tensor(1.5))

    def project(self, strain: Tensor) -> Tensor:
        """Eq. C1: channels [B, 3, N] -> streams, zero-padded to a multiple of `MAX_WINDOW_SAMPLES`."""
        return F.pad(self.basis @ strain, (0, -strain.shape[2] % MAX_WINDOW_SAMPLES))

    def forward(self, streams: Tensor) -> LogOdds:
        """Evaluate the statistic on `streams`, the result of `project`."""
        return self.compute_log_odds(self.reduce_pixels(streams))

    def reduce_pixels(self, streams: Tensor) -> Reductions:
        """Eqs. C2-C7 and C11, and the sums of Eq. C9. `CpuReducer` must give the same result."""
        glitch_pixels = compute_stft(streams, glitch_tests.WINDOW_SAMPLES)
        glitch_stokes = compute_stokes_parameters(glitch_pixels)
        by_bank = [
            bank(glitch_stokes)
            if bank.config.window_samples == glitch_tests.WINDOW_SAMPLES
            else bank(compute_stokes_parameters(compute_stft(streams[:, :2], bank.config.window_samples)))
            for bank in self.banks
        ]
        null_sums = self.null_test(glitch_stokes, glitch_pixels)
        return Reductions(torch.cat(by_bank, dim=1), null_sums, self.blips(glitch_pixels))

    def compute_log_odds(self, reductions: Reductions) -> LogOdds:
        """Eqs. C8-C10, and both arguments of G in Eq. C12."""
        evidence = compress_log_ratio(reductions.evidence) + compute_log_prior(self.banks).detach()
        groups = evidence.split([config.template_count for config in BANK_CONFIGS], dim=1)
        bank_evidence = torch.stack([compute_soft_maximum(group, self.softness) for group in groups], dim=1)
        calibrated, unit_gain = map(compress_log_ratio, self.null_test.compute_log_ratios(reductions.null_sums))
        return self.combine_terms(evidence, bank_evidence, calibrated, unit_gain, reductions.blip_ratio)

    def combine_terms(
        self, evidence: Tensor, bank_evidence: Tensor, null_ratio: Tensor, unit_gain_ratio: Tensor, blip_ratio: Tensor
    ) -> LogOdds:
        """The soft maximum across banks in Eq. C8, and both arguments of G in Eq. C12."""
        signal = compute_soft_maximum(bank_evidence, self.across_banks)
        blip_to_signal = compress_log_ratio(blip_ratio) - signal.detach()
        morphology = self.blend[0] * blip_to_signal + self.blend[1] * null_ratio + 3 * self.blend[2]
        glitch = null_ratio + morphology.clamp(-MAX_MORPHOLOGY_LOG_ODDS, MAX_MORPHOLOGY_LOG_ODDS)
        return LogOdds(signal, glitch, unit_gain_ratio - NULL_STREAM_MARGIN, evidence)
