"""Training and scoring of the coherent statistic for a triangular detector."""

from copy import deepcopy
from types import MappingProxyType
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from ccsn_schema.format import constants
from ccsn_training.models.base import LabeledBatch, Model, Output, Stage
from ccsn_training.models.coherent.cpu_reducer import CpuReducer
from ccsn_training.models.coherent.statistic import MAX_WINDOW_SAMPLES, CoherentStatistic
from ccsn_training.models.common.ema import update_ema_weights
from ccsn_training.models.common.log_odds import combine_log_odds
from ccsn_training.models.common.projection import compute_triangle_basis
from ccsn_training.models.common.templates import apply_random_envelope, cache_filters, compute_template_loss
from ccsn_training.spec import DataSpec

NOISE_WEIGHT, GLITCH_WEIGHT, BURST_WEIGHT = 12.0, 3.0, 0.5  # in the decision loss, where a supernova has weight 1
GLITCH_TEMPLATE_WEIGHT = 0.2  # likewise, in the template loss
MAX_EMA_STEPS = 1000


def convert_glitches_to_bursts(streams: Tensor, is_noise: Tensor, is_glitch: Tensor) -> Tensor:
    """Convert every second glitch of `streams` [B, 3, N] to a coherent burst, in place, and return their mask.

    Each takes the null stream of a noise row, and is rotated in the signal plane away from its channel's direction.
    """
    is_burst = is_glitch & (is_glitch.cumsum(0) % 2 == 0) & is_noise.any()
    noise_rows = is_noise.int().argsort(descending=True, stable=True)[is_burst.cumsum(0) % is_noise.sum().clamp(min=1)]
    streams[:, 2] = torch.where(is_burst[:, None], streams[noise_rows, 2], streams[:, 2])
    angle = (is_burst * torch.arange(len(streams), device=streams.device))[:, None]  # radians; 0 for other rows
    first, second = streams[:, 0] * angle.cos(), streams[:, 0] * angle.sin()
    streams[:, 0] = first - streams[:, 1] * angle.sin()
    streams[:, 1] = second + streams[:, 1] * angle.cos()
    return is_burst


class Coherent(Model[LabeledBatch]):
    """Trains `learner`, and scores with `average`, its exponential moving average. It always computes in float32."""

    batch_type = LabeledBatch
    needs_signal = True
    class_weights = MappingProxyType({constants.NOISE: 4, "signal": 5})
    stages = (Stage(learning_rate=1e-2, weight_decay=0, patience=2),)
    statistic_class: ClassVar[type[CoherentStatistic]] = CoherentStatistic

    steps: Tensor

    def __init__(self, spec: DataSpec, preset: str = "sharp") -> None:
        super().__init__(spec, preset)
        self.learner = self.statistic_class(compute_triangle_basis())
        self.average = deepcopy(self.learner).requires_grad_(False)
        self.register_buffer("steps", torch.zeros(()))
        self.cpu_reducer: CpuReducer | None = None

    def check_data(self, spec: DataSpec) -> None:
        spec.check_null_stream("The coherent model")

    def infer(self, strain: Tensor) -> Output:
        """The score S of docs/models.md, Eq. C12."""
        with torch.autocast(strain.device.type, enabled=False):
            if self.cpu_reducer and strain.is_cpu and strain.shape[1:] == self.cpu_reducer.row_shape:
                odds = self.average.compute_log_odds(self.cpu_reducer.reduce_pixels(strain))
            else:
                odds = self.average(self.average.project(strain))
        return Output(combine_log_odds(odds.signal, odds.glitch.maximum(odds.glitch_lower_bound)), odds.evidence)

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        """The templates are fitted to clean signals, and the other weights to the labels of noisy rows."""
        assert batch.signal is not None
        if self.training:  # average over the last tenth of the steps
            self.steps += 1
            update_ema_weights(self.average, self.learner, 1 / (self.steps / 10).clamp(1, MAX_EMA_STEPS))
        statistic, classes = self.learner if self.training else self.average, self.spec.classes
        is_noise, is_glitch = (
            batch.label == (classes.index(name) if name in classes else -1)
            for name in (constants.NOISE, constants.GLITCH)
        )
        with torch.autocast(batch.data.device.type, enabled=False):
            decision = self._compute_decision_loss(statistic, batch.data, is_noise, is_glitch)
            templates = self._compute_template_loss(statistic, batch.signal, is_glitch)
        return {"loss": decision + templates, "decision": decision, "templates": templates}

    def _compute_decision_loss(
        self, statistic: CoherentStatistic, strain: Tensor, is_noise: Tensor, is_glitch: Tensor
    ) -> Tensor:
        """Weighted cross-entropy. Bursts are labeled as signals, so that glitches are rejected for incoherence."""
        streams = statistic.project(strain)
        is_burst = convert_glitches_to_bursts(streams, is_noise, is_glitch)
        is_signal = is_burst | ~(is_noise | is_glitch)
        negative_weight = torch.where(is_glitch, GLITCH_WEIGHT, NOISE_WEIGHT)
        weight = torch.where(is_signal, torch.where(is_burst, BURST_WEIGHT, 1.0), negative_weight)
        odds = statistic(streams)
        # A gradient from glitches would lower the signal odds of all short transients.
        signal = torch.where(is_glitch, odds.signal.detach(), odds.signal)
        return F.binary_cross_entropy_with_logits(combine_log_odds(signal, odds.glitch), is_signal.float(), weight)

    def _compute_template_loss(self, statistic: CoherentStatistic, signal: Tensor, is_glitch: Tensor) -> Tensor:
        """Return the mean log threshold SNR, which is comparable between epochs, with the template loss's gradient."""
        plane = statistic.project(signal if len(signal) else signal.new_zeros(1, *signal.shape[1:]))[:, :2]
        if self.training:
            shift = int(torch.randint(-MAX_WINDOW_SAMPLES // 2, MAX_WINDOW_SAMPLES // 2, ()))
            plane = apply_random_envelope(plane).roll(shift, dims=2)
        is_glitch = is_glitch[: len(plane)]
        loss, log_snr = compute_template_loss(statistic.banks, plane)
        loss = loss + is_glitch * compute_template_loss([statistic.blips], plane)[0]
        weight = torch.where(is_glitch, GLITCH_TEMPLATE_WEIGHT, 1.0)
        return weight @ (log_snr + loss - loss.detach()) / weight.sum()

    def prepare_for_scoring(self) -> None:
        cache_filters(self.average)
        if self.steps.is_cpu:
            self.cpu_reducer = CpuReducer(self.average, self.spec.samples)
