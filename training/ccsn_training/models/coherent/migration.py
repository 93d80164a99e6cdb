"""Scoring of stored runs of the `standard` preset, which can no longer be trained.

Its templates are not blurred, it has one soft-maximum temperature, and each template has a learned glitch prior
instead of the blip templates. No weights of the current statistic give the same scores, so these subclasses do.
"""

import torch
from torch import Tensor, nn

from ccsn_training.models.coherent.glitch_tests import BlipTemplates
from ccsn_training.models.coherent.model import Coherent
from ccsn_training.models.coherent.statistic import BANK_CONFIGS, MAX_MORPHOLOGY_LOG_ODDS, CoherentStatistic, LogOdds
from ccsn_training.models.common.log_odds import compute_soft_maximum
from ccsn_training.models.common.templates import LOGIT_SCALE, BankConfig, PolarizedTemplateBank


class _StandardBank(PolarizedTemplateBank):
    def __init__(self, config: BankConfig) -> None:
        super().__init__(config)
        self.pooling[0] *= 2  # this preset gave the 0 Hz bin full weight

    def compute_pixel_weights(self) -> tuple[Tensor, Tensor]:
        weight = (LOGIT_SCALE * self.log_variance).sigmoid()
        return weight, weight


class _StandardStatistic(CoherentStatistic):
    bank_class = _StandardBank

    def __init__(self, basis: Tensor) -> None:
        super().__init__(basis)
        del self.blips, self.blend, self.across_banks
        self.unlike_glitch = nn.Parameter(torch.zeros(sum(config.template_count for config in BANK_CONFIGS)))

    def combine_terms(
        self, evidence: Tensor, bank_evidence: Tensor, null_ratio: Tensor, unit_gain_ratio: Tensor, blip_ratio: Tensor
    ) -> LogOdds:
        morphology = (evidence.log_softmax(1) - MAX_MORPHOLOGY_LOG_ODDS * self.unlike_glitch.sigmoid()).logsumexp(1)
        glitch = null_ratio + morphology
        return LogOdds(compute_soft_maximum(bank_evidence, self.softness), glitch, glitch, evidence)


class StandardCoherent(Coherent):
    statistic_class = _StandardStatistic

    def prepare_for_scoring(self) -> None:
        """Add untrained blip templates: `reduce_pixels` evaluates them, and `combine_terms` ignores the result."""
        self.average.blips = BlipTemplates(self.average.basis.cpu()).to(self.steps.device).requires_grad_(False)
        super().prepare_for_scoring()
