"""The interface between a model, the trainer and the scorer.

Shapes: B rows in a batch, D detectors, N samples. Inputs are whitened float32, on the model's device. The caller
chooses the precision: `loss` and `infer` may run under `torch.autocast`, so a model computes its losses and scores
from ``.float()`` values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from ccsn_training.spec import DataSpec


@dataclass(frozen=True)
class NoiseBatch:
    """Two noise rows for each batch element: `noise` is [2B, D, N]."""

    noise: Tensor


@dataclass(frozen=True)
class SignalNoiseBatch:
    """Clean signals, and two independent noise rows for each (arXiv:2605.21310, section II.3).

    Attributes:
        signal: [B, D, N].
        noise: [2B, D, N]; rows i and B + i belong to signal i.
        params: each of `Model.required_params` of the signals, [B] or [B, D].
    """

    signal: Tensor
    noise: Tensor
    params: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ExtraNoise:
    """Whitened noise [rows, detectors, samples] of another dataset, which has its own detectors, rate and band."""

    strain: Tensor
    sample_rate_hz: float
    band_hz: tuple[float, float]


@dataclass(frozen=True)
class LabeledBatch:
    """Rows of several classes.

    Attributes:
        data: series [B, D, N], or stored spectrograms [B, D, frequencies, frames].
        label: int64 [B], an index into the classes.
        signal: [S, D, N], the signal or glitch in the first S rows, if the dataset stores it. Other rows are noise.
        params: each of `Model.required_params`, [B] or [B, D].
        extra_noise: in some batches of a run with ``--extra-noise``.
    """

    data: Tensor
    label: Tensor
    signal: Tensor | None = None
    params: Mapping[str, Tensor] = field(default_factory=dict)
    extra_noise: ExtraNoise | None = None


type Batch = NoiseBatch | SignalNoiseBatch | LabeledBatch


@dataclass(frozen=True)
class Output:
    """A model's output for B rows.

    Attributes:
        score: [B]; higher is more signal-like.
        embedding: [B, features].
        class_scores: [B, classes], log probabilities.
        squared_error: [B, D, N], if the model reconstructs its input.
        vetoed: bool [B], the rows that a veto rejected.
        score_without_veto: [B], present together with `vetoed`.
        estimates: [B, len(estimate_names)], the quantities that the model regresses.
    """

    score: Tensor
    embedding: Tensor | None = None
    class_scores: Tensor | None = None
    squared_error: Tensor | None = None
    vetoed: Tensor | None = None
    score_without_veto: Tensor | None = None
    estimates: Tensor | None = None


@dataclass(frozen=True)
class Stage:
    """One optimization, with its own AdamW state. `share` is its fraction of a run's epochs and minutes.

    `patience` is that of `ReduceLROnPlateau`, in epochs.
    """

    name: str = "train"
    share: float = 1.0
    learning_rate: float = 1e-3
    weight_decay: float = 1e-4
    patience: int = 5


class Model[BatchT](nn.Module):
    """A detection statistic. State that must be saved is a parameter or a buffer.

    A statistic that needs no training defines only `infer`.

    Attributes:
        batch_type: the class of the batches that `loss` receives.
        needs_signal: whether a `LabeledBatch` must include `signal`.
        accepts_spectrograms: whether `loss` and `infer` also take stored spectrograms.
        accepts_extra_noise: whether `loss` uses `LabeledBatch.extra_noise`.
        accepts_any_spec: whether the weights apply to any detectors, rate, length and noise. `load` then builds the
            model for the data to score. It applies only to built-in models.
        class_weights: the relative number of rows of each class in a `LabeledBatch`; the default is 1.
        required_params: the stored parameters (``params/NAME``) that a batch must include.
        estimate_names: the columns of `Output.estimates`.
        stages: run in order.
        scoring_revision: increment it with any change to `infer` that changes the scores of existing weights.
        tuning_segments: the GPS intervals of recorded strain on which the model's design was chosen.
    """

    batch_type: ClassVar[type] = SignalNoiseBatch
    needs_signal: ClassVar[bool] = False
    accepts_spectrograms: ClassVar[bool] = False
    accepts_extra_noise: ClassVar[bool] = False
    accepts_any_spec: ClassVar[bool] = False
    class_weights: ClassVar[Mapping[str, int]] = {}
    required_params: ClassVar[tuple[str, ...]] = ()
    estimate_names: ClassVar[tuple[str, ...]] = ()
    stages: ClassVar[tuple[Stage, ...]] = (Stage(),)
    scoring_revision: ClassVar[int] = 1
    tuning_segments: ClassVar[Sequence[tuple[float, float]]] = ()

    def __init__(self, spec: DataSpec, preset: str = "paper") -> None:
        super().__init__()
        self.spec = spec
        self.preset = preset
        self.check_data(spec)

    def check_data(self, spec: DataSpec) -> None:
        """Raise `CcsnError` if `spec` violates an assumption of the method. Applies to training and scoring data."""

    def begin_stage(self, stage: Stage) -> None:
        """Called when a stage starts or resumes. `loss` must depend on each parameter that then requires grad."""

    def loss(self, batch: BatchT) -> dict[str, Tensor]:
        """Return scalar means over the batch: ``"loss"`` is minimized, and other keys are only recorded.

        Running state, such as a queue, changes only if ``self.training``, and must be kept equal on all ranks with
        `ccsn_training.distributed`. The method must not synchronize with the device.
        """
        raise NotImplementedError

    def infer(self, strain: Tensor) -> Output:
        """Score [B, D, N] in eval mode, without synchronizing with the device. Rows are scored independently."""
        raise NotImplementedError

    def prepare_for_scoring(self) -> None:
        """Precompute what `infer` needs, such as folded batch norm. Called once, in eval mode, on the final device."""

    @torch.no_grad()
    def recalibrate_statistics(self, batches: Sequence[BatchT]) -> None:
        """Replace batch norm's moving averages, which lag the weights, by their means on `batches`; end in eval mode.

        The trainer calls this on the copy that it validates and saves. A model with other averages extends it.
        """
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)]
        self.train()
        for batch_count, batch in enumerate(batches if norms else (), start=1):
            for norm in norms:
                norm.momentum = 1 / batch_count
            self.loss(batch)
        self.eval()

    def forward(self, batch: BatchT) -> dict[str, Tensor]:
        """Call `loss`; DistributedDataParallel requires this name."""
        return self.loss(batch)
