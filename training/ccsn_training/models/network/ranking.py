"""The network that ranks candidates, and its training on the time slides of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_training.models.common.templates import PowerTemplates
from ccsn_training.models.network import scan
from ccsn_training.models.network.augmentation import TrainingStrain
from ccsn_training.models.network.candidates import PairSearch
from ccsn_training.models.network.detector_pairs import DetectorPair
from ccsn_training.models.network.features import FEATURE_COUNT
from ccsn_training.models.network.follow_up import Selection
from ccsn_training.models.network.scan_product import compute_scan_vectors

HIDDEN_UNITS = 128
MAX_FEATURE = 16.0
"""Features are clamped to this magnitude, which an SNR of about 10,000 reaches, so that none is extrapolated."""
GLITCH_RATE_HZ = 1 / 60
"""The assumed rate in each detector of the dataset's glitches."""
SIGNAL_LIKE_GLITCH_RATE_HZ = 1 / 5000
"""The assumed rate in each detector of glitches that look like a supernova. It bounds one detector's evidence."""
BURST_FRACTION = 0.08
"""The weight of coherent bursts among the signals."""
LOSS_THRESHOLDS = (2.0, 5.0, 8.0, 11.0, 14.0)
"""The log likelihood ratios at which the loss decides. They span false-alarm rates from 1 per minute to 1 per year."""
MAX_SLIDE_GRADIENT = 1.0
"""All signals together have at most this gradient. A rare slide's can be 1000 times larger, which stalls AdamW."""
SCAN_PASS_FRACTION = 0.01
"""The fraction of pairs of seconds of noise that pass stage 1."""
SAMPLING_EXPONENT = 0.7
"""Slides are sampled for stage 2 in proportion to their stage 1 Bayes factor to this power."""
SLIDES_PER_ROW = (2, 3.5, 2)
"""How many slides are sampled for each row of a batch, among those with 0, 1 and 2 transients."""


class RankingNetwork(nn.Module):
    """Features [n, FEATURE_COUNT] -> the log likelihood ratio of a signal against noise and glitches, [n]."""

    def __init__(self) -> None:
        super().__init__()
        self.linear, output = nn.Linear(FEATURE_COUNT, 1), nn.Linear(HIDDEN_UNITS, 1, bias=False)
        with torch.no_grad():  # untrained, it ranks by feature 0, the incoherent log Bayes factor
            for parameter in (*self.linear.parameters(), output.weight):
                parameter.zero_()
            self.linear.weight[0, 0] = 0.1
        self.perceptron = nn.Sequential(
            nn.Linear(FEATURE_COUNT, HIDDEN_UNITS),
            nn.SiLU(),
            nn.Linear(HIDDEN_UNITS, HIDDEN_UNITS),
            nn.SiLU(),
            output,
        )

    def forward(self, features: Tensor) -> Tensor:
        features = features.clamp(-MAX_FEATURE, MAX_FEATURE)
        log_ratio: Tensor = self.linear(features) + 4 * self.perceptron(features)
        return log_ratio[:, 0]


class RankingExamples(NamedTuple):
    signal_features: Tensor  # [S, seconds of a slot, FEATURE_COUNT]
    signal_weight: Tensor  # [S]
    slide_features: Tensor  # [n, FEATURE_COUNT]
    slide_weight: Tensor  # [n]: the fraction of all background seconds that each stands for
    scan_threshold: Tensor  # the stage 1 score that SCAN_PASS_FRACTION of this batch's noise pairs exceed


@torch.no_grad()
def collect_examples(
    banks: Sequence[PowerTemplates], strain: TrainingStrain, is_glitch: Tensor, pair: DetectorPair
) -> RankingExamples:
    """Zero lag of each slot is a signal. All pairs of seconds from different slots are background.

    `is_glitch` [S] marks the slots whose transient is a glitch. In a slide, a supernova also acts as a glitch.
    """
    device, second_count = is_glitch.device, strain.log_asd.shape[1]
    records = scan.build_records(banks, strain.data)
    records["log_asd"] = strain.log_asd[..., :: scan.ASD_BIN_HZ].flatten(0, 1)
    first, second = ({name: values.chunk(2)[index] for name, values in records.items()} for index in range(2))
    seconds, log_priors = torch.arange(second_count, device=device), scan.compute_step_log_priors(banks)
    delayed_vectors = compute_scan_vectors([second], seconds, log_priors, pair.max_delay_samples)
    scores = (compute_scan_vectors([first], seconds, log_priors) @ delayed_vectors.T).log()

    slot_second_count = len(is_glitch) * strain.slot_seconds
    glitch_count, supernova_count = is_glitch.sum().clamp(min=1), (~is_glitch).sum().clamp(min=1)
    slot_weight = torch.where(is_glitch, GLITCH_RATE_HZ / glitch_count, SIGNAL_LIKE_GLITCH_RATE_HZ / supernova_count)
    weight = torch.full((second_count,), 1 / (second_count - slot_second_count), device=device)
    weight[:slot_second_count] = slot_weight.repeat_interleave(strain.slot_seconds)
    in_slot, slot_index = seconds < slot_second_count, seconds // strain.slot_seconds
    transient_count = in_slot[:, None].int() + in_slot
    is_same_slot = (slot_index[:, None] == slot_index) & (transient_count == 2)
    pair_weight = (weight[:, None] * weight).masked_fill(is_same_slot, 0)

    importance, probability = pair_weight * (SAMPLING_EXPONENT * scores).exp(), torch.zeros_like(scores)
    for count, slides_per_row in enumerate(SLIDES_PER_ROW):
        stratum = importance * (transient_count == count)
        probability += slides_per_row * (second_count - slot_second_count) * stratum / stratum.sum().clamp(min=1e-30)
    sampled = (torch.rand_like(probability) < probability).flatten().nonzero()[:, 0]

    zero_lag = seconds[:slot_second_count, None].expand(-1, 2)
    all_pairs = torch.cartesian_prod(seconds, seconds)
    pairs = torch.cat([zero_lag, all_pairs[sampled], all_pairs[-1:]])  # the last one keeps it from being empty
    selections = Selection(first, pairs[:, 0]), Selection(second, pairs[:, 1])
    features = PairSearch(banks, pair).measure_candidates(*selections)["features"][:-1]
    return RankingExamples(
        features[:slot_second_count].view(len(is_glitch), strain.slot_seconds, FEATURE_COUNT),
        torch.where(is_glitch, BURST_FRACTION / glitch_count, (1 - BURST_FRACTION) / supernova_count),
        features[slot_second_count:],
        (pair_weight / probability.clamp(max=1)).flatten()[sampled],
        scores[slot_second_count:, slot_second_count:].flatten().quantile(1 - SCAN_PASS_FRACTION),
    )


def compute_ranking_loss(network: RankingNetwork, examples: RankingExamples, clip_gradients: bool) -> Tensor:
    """Return the mean of logistic losses at `LOSS_THRESHOLDS`. The log likelihood ratio minimizes each of them.

    With `clip_gradients`, a slide's weight is lowered until its gradient is at most `MAX_SLIDE_GRADIENT`.
    """
    thresholds = examples.slide_weight.new_tensor(LOSS_THRESHOLDS)[:, None]
    signal_stat = network(examples.signal_features.flatten(0, 1)).view(examples.signal_features.shape[:2]).amax(1)
    slide_stat, slide_weight = network(examples.slide_features), examples.slide_weight
    if clip_gradients:
        slope = (thresholds.exp() * (slide_stat.detach() - thresholds).sigmoid()).mean(0)
        slide_weight = torch.minimum(slide_weight, MAX_SLIDE_GRADIENT / slope)
    false_dismissals = F.softplus(thresholds - signal_stat) @ examples.signal_weight
    false_alarms = (thresholds.exp() * F.softplus(slide_stat - thresholds)) @ slide_weight
    return (false_dismissals + false_alarms).mean()
