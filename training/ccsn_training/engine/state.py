"""The mutable state of a run, and the schedule of its stages."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from pydantic import BaseModel, ConfigDict, Field

from ccsn_schema.format.model_identity import TrainingCost, ValidationRecord
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.models.base import Stage


class DivergenceError(CcsnError):
    """A loss or a weight is NaN or infinite."""


class TrainState(BaseModel):
    """The position of a run, stored in its checkpoint as `progress`. The learning rate follows from `history`.

    Attributes:
        stage: an index into `Model.stages`.
        step: the number of completed steps of the current epoch.
        loss_sums: each training loss term, summed over the rows of the current epoch.
    """

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, serialize_by_alias=True)

    stage: int = Field(default=0, ge=0)
    step: int = Field(default=0, ge=0)
    loss_sums: dict[str, float] = {}
    cost: TrainingCost = Field(default_factory=TrainingCost, alias="budget")
    history: list[ValidationRecord] = []

    def get_stage_history(self, stage: Stage) -> list[ValidationRecord]:
        return [point for point in self.history if point.stage == stage.name]

    def get_best_point(self, stage: Stage) -> ValidationRecord | None:
        """The earliest validation of `stage` with its lowest loss."""
        return min(self.get_stage_history(stage), key=lambda point: point.validation["loss"], default=None)

    def reset_epoch(self) -> None:
        self.step, self.loss_sums = 0, {}


def allocate_epochs(stages: Sequence[Stage], epochs: int) -> list[int]:
    """Divide `epochs` by `Stage.share`, with at least one each. With too few epochs, the last stages get none."""
    ends = [0]
    for index, share in enumerate(accumulate(stage.share for stage in stages[:-1]), start=1):
        ends.append(min(epochs, max(ends[-1] + 1, min(round(share * epochs), epochs - len(stages) + index))))
    return [end - start for start, end in pairwise([*ends, epochs])]
