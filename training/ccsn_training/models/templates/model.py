"""Detects a transient by a Bayes factor over power templates, and classifies it by the templates' responses."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_schema.format.constants import NOISE
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.base import LabeledBatch, Output, Stage
from ccsn_training.models.common.classifier import Classifier
from ccsn_training.models.common.log_odds import compress_log_ratio
from ccsn_training.models.common.stft import compute_power, compute_stft
from ccsn_training.models.common.templates import (
    BankConfig,
    apply_random_envelope,
    cache_filters,
    compute_log_prior,
    compute_template_loss,
)
from ccsn_training.models.templates.bank import NetworkTemplateBank
from ccsn_training.spec import DataSpec

BANK_CONFIGS = (  # the comments give the templates' durations at 4096 Hz
    BankConfig(16, 8, 6, 2, 8),  # 12 ms
    BankConfig(64, 8, 5, 1, 16),  # 39 ms
    BankConfig(256, 16, 8, 1, 32),  # 0.25 s
    BankConfig(256, 16, 26, 2, 48),  # 0.81 s
    BankConfig(256, 8, 80, 8, 16),  # 2.5 s
)
MAX_WINDOW_SAMPLES = max(config.window_samples for config in BANK_CONFIGS)
NOISE_WEIGHT = 10.0
"""Of a noise row in the cross-entropy, where other rows have weight 1."""
HIDDEN_UNITS = 64
MIN_SIGNIFICANCE = 5.0


class TemplateClassifier(Classifier):
    """It always computes in float32."""

    needs_signal = True
    stages = (Stage(learning_rate=1e-2, patience=2),)

    def __init__(self, spec: DataSpec, preset: str = "standard") -> None:
        super().__init__(spec, preset)
        self.noise_label = spec.classes.index(NOISE)
        self.banks = cast(
            Sequence[NetworkTemplateBank], nn.ModuleList(NetworkTemplateBank(each, spec) for each in BANK_CONFIGS)
        )
        template_count = sum(config.template_count for config in BANK_CONFIGS)
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.bank_bias = nn.Parameter(torch.zeros(len(BANK_CONFIGS)))
        self.classifier = nn.Sequential(
            nn.Linear(template_count + 1, HIDDEN_UNITS), nn.ReLU(), nn.Linear(HIDDEN_UNITS, len(spec.classes) - 1)
        )

    def check_data(self, spec: DataSpec) -> None:
        if NOISE not in spec.classes or spec.samples < MAX_WINDOW_SAMPLES:
            raise CcsnError(
                f"The templates model needs the class '{NOISE}' and rows of at least {MAX_WINDOW_SAMPLES} samples, but "
                f"the data has the classes {', '.join(spec.classes)} and {spec.samples:,} samples."
            )

    def compute_logits(self, strain: Tensor) -> tuple[Tensor, Tensor]:
        """[B, D, N] -> logits [B, classes], of which that of noise is 0, and the features [B, templates + 1]."""
        windows = dict.fromkeys(config.window_samples for config in BANK_CONFIGS)
        power = {window: compute_power(compute_stft(strain, window)) for window in windows}
        outputs = [bank(power[bank.config.window_samples]) for bank in self.banks]
        evidence = torch.cat([each + 3 * bias for (each, _), bias in zip(outputs, self.bank_bias, strict=True)], dim=1)
        temperature = self.log_temperature.exp()
        weighted = compress_log_ratio(evidence) + compute_log_prior(self.banks).detach()
        log_odds = temperature * (weighted / temperature).logsumexp(1, keepdim=True)

        significance = torch.cat([each for _, each in outputs], dim=1)
        peak = significance.amax(1, keepdim=True).clamp(min=MIN_SIGNIFICANCE)
        features = torch.cat([2 * significance / peak - 1, MIN_SIGNIFICANCE / peak], dim=1)
        logits, index = log_odds + self.classifier(features).log_softmax(1), self.noise_label
        return torch.cat([logits[:, :index], torch.zeros_like(log_odds), logits[:, index:]], dim=1), features

    def infer(self, strain: Tensor) -> Output:
        with torch.autocast(strain.device.type, enabled=False):
            return self.build_output(*self.compute_logits(strain))

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        """The templates are fitted to clean signals, and the other weights to the labels of noisy rows."""
        assert batch.signal is not None
        with torch.autocast(batch.data.device.type, enabled=False):
            logits, _ = self.compute_logits(batch.data)
            weight = torch.where(batch.label == self.noise_label, NOISE_WEIGHT, 1.0)
            decision = (weight * F.cross_entropy(logits, batch.label, reduction="none")).mean()
            templates = self._compute_template_loss(batch.signal)
        accuracy = (logits.argmax(1) == batch.label).float().mean()
        return {"loss": decision + templates, "decision": decision, "templates": templates, "accuracy": accuracy}

    def _compute_template_loss(self, signal: Tensor) -> Tensor:
        """Return the mean log threshold SNR, with the template loss's gradient.

        The signal of the loudest detector is treated as if two detectors shared it equally, with no delay.
        """
        signal = signal if len(signal) else signal.new_zeros(1, *signal.shape[1:])
        loudest = signal.take_along_dim(signal.norm(dim=2, keepdim=True).argmax(1, keepdim=True), dim=1)
        if self.training:
            loudest = apply_random_envelope(loudest)
        loss, log_snr = compute_template_loss(self.banks, loudest)
        return (log_snr + loss - loss.detach()).mean()

    def prepare_for_scoring(self) -> None:
        cache_filters(self)
