"""`coherent` for separated detectors: one statistic for rows and for continuous strain."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import combinations
from types import MappingProxyType
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ccsn_schema.format import constants
from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.utils.errors import CcsnError
from ccsn_training import distributed
from ccsn_training.models.base import LabeledBatch, Model, Output, Stage
from ccsn_training.models.common.ema import update_ema_weights
from ccsn_training.models.common.templates import PowerTemplates, cache_filters, compute_template_loss
from ccsn_training.models.network import augmentation, candidates, ranking, scan
from ccsn_training.models.network.detector_pairs import SAMPLE_RATE_HZ, DetectorLayout
from ccsn_training.models.network.normalization import (
    BIN_COUNT,
    NormalizedStrain,
    build_band_mask,
    normalize_strain,
    resample_whitened,
)
from ccsn_training.spec import DataSpec

TEMPLATE_STAGE = Stage("templates", share=0.25, learning_rate=1e-2, weight_decay=0, patience=0)
RANKING_STAGE = Stage("ranking", share=0.75, learning_rate=4e-3, weight_decay=1e-2, patience=1)
TEMPLATE_LOG_BAYES_FACTOR = 6.0
"""The templates are fitted to signals of this expected log Bayes factor: about one false alarm in a few hours."""
GLITCH_TEMPLATE_WEIGHT = 0.15
"""A glitch's weight in the fit of the templates, where a supernova has 1."""
FIRST_PAIR_PROBABILITY = 0.6
"""A training step uses the first two detectors with this probability, and otherwise a random pair."""
MAX_EMA_STEPS = 500
INITIAL_SCAN_THRESHOLD = 1.5
SINGLE_DETECTOR_THRESHOLD = 2.0
"""The log Bayes factor that one detector's Gaussian noise passes about once in 100 s."""
MIN_BAND_HZ = 32.0

TUNING_SEGMENTS = (
    (1126259558, 1126259622),
    (1128678853, 1128678948),
    (1167559881, 1167559976),
    (1239198175, 1239198222),
    (1242459802, 1242459897),
    (1253755298, 1253755343),
    (1265202056, 1265202103),
    (1266238101, 1266238196),
    (1268903480, 1268903527),
)
"""The GPS intervals of H1 and L1 on which this package's constants were chosen. They are no test of the model."""

Arrays = dict[str, NDArray[Any]]


class NetworkCoherent(Model[LabeledBatch]):
    """Fits `banks` to clean signals, then trains `learner`, whose moving average `ranking` gives the statistic."""

    batch_type = LabeledBatch
    needs_signal = True
    accepts_any_spec = True
    accepts_extra_noise = True
    class_weights = MappingProxyType({"signal": 5, constants.GLITCH: 3})
    stages = (TEMPLATE_STAGE, RANKING_STAGE)
    tuning_segments = TUNING_SEGMENTS
    scoring_revision = 3
    max_weak_stat = candidates.MAX_WEAK_STAT

    steps: Tensor
    scan_threshold: Tensor
    row_log_asd: Tensor

    def __init__(self, spec: DataSpec, preset: str = "network") -> None:
        super().__init__(spec, preset)
        self.banks = cast(list[PowerTemplates], nn.ModuleList(map(PowerTemplates, scan.BANK_CONFIGS)))
        self.learner = ranking.RankingNetwork()
        self.ranking = deepcopy(self.learner).requires_grad_(False)
        self.is_fitting_templates = True
        self.set_geometry(spec.geometry)
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("scan_threshold", torch.tensor(INITIAL_SCAN_THRESHOLD))
        relative_asd = spec.interpolate_asd(np.arange(BIN_COUNT, dtype=np.float64))
        self.register_buffer("row_log_asd", torch.from_numpy(np.log(relative_asd.T)).float(), persistent=False)

    def set_geometry(self, geometry: Sequence[DetectorGeometry]) -> None:
        """Declare the geometry of the data; empty if it is unknown."""
        self.layout = DetectorLayout(geometry)

    @property
    def row_band_hz(self) -> tuple[float, float]:
        return self.spec.band_hz or (0, self.spec.sample_rate_hz / 2)

    def check_data(self, spec: DataSpec) -> None:
        if len(spec.detectors) < 2:
            raise CcsnError(
                f"The coherent model compares detectors, but the data has only {spec.detectors[0]}. "
                "Use two or more detectors, or another model, such as excess-power."
            )
        _check_band(self.row_band_hz)

    def prepare_for_scoring(self) -> None:
        cache_filters(self)

    def infer(self, strain: Tensor) -> Output:
        """Return the highest statistic among the seconds of each row, which is extended periodically."""
        with torch.autocast(strain.device.type, enabled=False):
            strain = resample_whitened(strain, self.spec.sample_rate_hz)
            row_count, _, sample_count = strain.shape
            second_count = math.ceil(sample_count / SAMPLE_RATE_HZ)
            samples = torch.arange(-SAMPLE_RATE_HZ, (second_count + 1) * SAMPLE_RATE_HZ, device=strain.device)
            noise_power = build_band_mask(self.row_band_hz, strain.device).expand(row_count, -1)
            records = {
                name: scan.build_records(
                    self.banks,
                    NormalizedStrain(series[:, samples % sample_count], noise_power, log_asd.expand(row_count, -1)),
                )
                for name, series, log_asd in zip(self.spec.detectors, strain.unbind(1), self.row_log_asd, strict=True)
            }
            zero_lag = torch.arange(row_count * second_count, device=strain.device)[:, None].expand(-1, len(records))
            search = candidates.NetworkSearch(self.banks, self.ranking, self.layout, records, zero_lag)
            stat = search.rank_all_tuples()["stat"]
        return Output(stat.view(row_count, second_count).amax(1))

    @torch.inference_mode()
    def extract_features(
        self,
        whitened: NDArray[np.floating[Any]],
        sample_rate_hz: float,
        frequencies_hz: NDArray[np.float64],
        psd: NDArray[np.float64],
        band_hz: tuple[float, float],
    ) -> Arrays:
        """Return one record (see `scan.Records`) for each second of `whitened`, except the first and the last.

        `whitened` is one detector's strain, whitened by `psd` within `band_hz`. The noise level is estimated from it,
        so it should last 30 s or more.
        """
        if sample_rate_hz % 4 or len(whitened) % sample_rate_hz or len(whitened) < 3 * sample_rate_hz:
            raise CcsnError(
                "The coherent model needs a sample rate that 4 divides and at least 3 whole seconds, but got "
                f"{len(whitened):,} samples at {sample_rate_hz:g} Hz."
            )
        _check_band(band_hz)
        series = torch.tensor(whitened, dtype=torch.float32, device=self.steps.device)
        data = normalize_strain(series, int(sample_rate_hz), frequencies_hz, psd, band_hz)
        return _convert_to_arrays(scan.build_records(self.banks, NormalizedStrain(*(field[None] for field in data))))

    @torch.inference_mode()
    def find_triggers(
        self,
        features: Mapping[str, Arrays],
        indices: NDArray[np.int64],
        strong_only: bool = False,
        with_snrs: bool = True,
    ) -> Arrays:
        """Run both stages on tuples of records. Column d of `indices` [n, detectors] indexes detector d's `features`.

        Returns, for the m tuples that pass stage 1, `row` (into `indices`), `stat`, `duration_s`, `frequency_hz` and
        `bandwidth_hz` [m], and `time_s` (from the start of each record's second) and `snr` [m, detectors].
        With `strong_only`, only the triggers whose `stat` exceeds `max_weak_stat` are found, in about half the time.
        If `with_snrs` is False, `snr` is NaN.
        """
        records = {detector: self._convert_to_tensors(arrays) for detector, arrays in features.items()}
        tuples = torch.as_tensor(indices, device=self.steps.device)
        if len(records) == 1:
            (own,) = records.values()
            found = candidates.find_single_detector_candidates(
                self.banks, own, tuples, SINGLE_DETECTOR_THRESHOLD, with_snrs
            )
        else:
            search = candidates.NetworkSearch(self.banks, self.ranking, self.layout, records, tuples, with_snrs)
            found = search.find_candidates(float(self.scan_threshold), strong_only)
        return _convert_to_arrays(found)

    def _convert_to_tensors(self, arrays: Arrays) -> dict[str, Tensor]:
        return {name: torch.as_tensor(values, device=self.steps.device) for name, values in arrays.items()}

    def begin_stage(self, stage: Stage) -> None:
        self.is_fitting_templates = stage == TEMPLATE_STAGE
        for bank in self.banks:
            bank.requires_grad_(self.is_fitting_templates)
        self.learner.requires_grad_(not self.is_fitting_templates)

    def loss(self, batch: LabeledBatch) -> dict[str, Tensor]:
        """In eval mode the augmentation is seeded by the batch, so that validation losses are comparable."""
        device = batch.data.device
        devices = [device] if device.type == "cuda" else []
        with torch.autocast(device.type, enabled=False), torch.random.fork_rng(devices, enabled=not self.training):
            if not self.training:
                seed = int(batch.data[0, 0, :1].view(torch.int32)) % 2**31
                torch.default_generator.manual_seed(seed)
                if devices:
                    torch.cuda.manual_seed(seed)
            if self.is_fitting_templates:
                return {"loss": self._compute_template_loss(batch)}
            return {"loss": self._compute_ranking_loss(batch)}

    def _get_transients(self, batch: LabeledBatch) -> tuple[Tensor, Tensor]:
        """Return the batch's clean transients [S, detectors, samples], and which of them are glitches."""
        assert batch.signal is not None
        classes = self.spec.classes
        glitch_label = classes.index(constants.GLITCH) if constants.GLITCH in classes else -1
        return batch.signal, batch.label[: len(batch.signal)] == glitch_label

    def _get_noise(self, batch: LabeledBatch) -> tuple[Tensor, tuple[float, float]]:
        """Return noise rows at `SAMPLE_RATE_HZ`, and the band that they share with the batch's transients."""
        if extra := batch.extra_noise:
            band_hz = max(extra.band_hz[0], self.row_band_hz[0]), min(extra.band_hz[1], self.row_band_hz[1])
            _check_band(band_hz)
            return resample_whitened(extra.strain, extra.sample_rate_hz), band_hz
        signals, _ = self._get_transients(batch)
        noise = batch.data.clone()
        noise[: len(signals)] -= signals
        return resample_whitened(noise, self.spec.sample_rate_hz), self.row_band_hz

    def _compute_template_loss(self, batch: LabeledBatch) -> Tensor:
        """Return the mean log threshold SNR, with the gradient of the mixture's loss.

        Only the loudest detector of each row is used, since delays would blur the short templates.
        """
        signals, is_glitch = self._get_transients(batch)
        if not len(signals):
            signals, is_glitch = torch.zeros_like(batch.data[:1]), is_glitch.new_zeros(1)
        loudest = signals.square().sum(2).argmax(1)
        series = signals[torch.arange(len(signals), device=signals.device), loudest, None]
        band_masks = augmentation.draw_band_masks(len(series), self.row_band_hz, series.device)
        series = augmentation.augment_signals(resample_whitened(series, self.spec.sample_rate_hz), band_masks[:, None])
        max_step_samples = scan.get_step_samples(scan.BANK_CONFIGS[-1])
        shift = int(torch.randint(max_step_samples, ()))
        series = F.pad(series, (shift, max_step_samples - shift))
        loss, log_snr = compute_template_loss(self.banks, series, TEMPLATE_LOG_BAYES_FACTOR)
        weight = torch.where(is_glitch, GLITCH_TEMPLATE_WEIGHT, 1.0)
        return weight @ (log_snr + loss - loss.detach()) / weight.sum()

    def _compute_ranking_loss(self, batch: LabeledBatch) -> Tensor:
        examples = self.collect_examples(batch)
        if not self.training:
            return ranking.compute_ranking_loss(self.ranking, examples, clip_gradients=False)
        self.steps += 1
        rate = 1 / (self.steps / 10).clamp(1, MAX_EMA_STEPS)  # average over the last tenth of the steps
        update_ema_weights(self.ranking, self.learner, rate)
        if batch.extra_noise is None:  # the threshold refers to the dataset's own noise
            self.scan_threshold.lerp_(distributed.all_reduce_mean(examples.scan_threshold), rate)
        return ranking.compute_ranking_loss(self.learner, examples, clip_gradients=True)

    def collect_examples(self, batch: LabeledBatch) -> ranking.RankingExamples:
        """Return the stage 2 features of one random pair of detectors, at zero lag and in time slides."""
        signals, is_glitch = self._get_transients(batch)
        noise, band_hz = self._get_noise(batch)
        pairs = list(combinations(range(len(self.spec.detectors)), 2))
        first, second = pairs[0 if torch.rand(()) < FIRST_PAIR_PROBABILITY else int(torch.randint(len(pairs), ()))]
        pair = self.layout.get_pair(self.spec.detectors[first], self.spec.detectors[second])
        signals = resample_whitened(signals, self.spec.sample_rate_hz)
        transients = augmentation.project_transients(signals, is_glitch, [first, second], pair)
        strain = augmentation.build_training_strain(transients, len(batch.data), noise, band_hz)
        strain.log_asd.add_(self.row_log_asd[[first, second], None])
        return ranking.collect_examples(self.banks, strain, is_glitch, pair)


def _check_band(band_hz: tuple[float, float]) -> None:
    if min(band_hz[1], BIN_COUNT) - band_hz[0] < MIN_BAND_HZ:
        raise CcsnError(
            f"The coherent model needs {MIN_BAND_HZ:g} Hz of bandwidth below {BIN_COUNT} Hz, "
            f"but the band is {band_hz[0]:g}-{band_hz[1]:g} Hz."
        )


def _convert_to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """On a CPU these are views, so the overlapping strain of consecutive records is stored once."""
    return {name: values.cpu().numpy() for name, values in tensors.items()}
