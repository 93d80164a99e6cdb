"""run.json: the settings of a run, the data that it used, and its learning curves. See docs/training.md."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ccsn_schema.format.manifest import FrozenModel
from ccsn_schema.format.model_identity import DatasetReference, TrainingCost, TrainingSummary, ValidationRecord
from ccsn_training.spec import DataSpec

FORMAT_VERSION = 1

Key = Annotated[int, Field(ge=0, lt=2**64)]
Status = Literal["running", "finished", "time limit", "interrupted", "diverged"]


class RunSettings(FrozenModel):
    """With the dataset and the number of steps, these determine the weights."""

    model: str
    preset: str
    batch_size: int = Field(ge=1)
    seed: int = Field(ge=0)
    precision: str = "float32"
    learning_rate: float | None = None
    stored_images: bool = False
    encoder_weights: str | None = Field(default=None, exclude_if=lambda source: source is None)
    model_options: dict[str, JsonValue] = Field(default_factory=dict, exclude_if=lambda options: not options)
    extra_noise: list[str] = Field(default_factory=list, exclude_if=lambda dataset_ids: not dataset_ids)


class ModelCode(FrozenModel):
    """The code of a user's model when it was trained: its hash, and its `Model.scoring_revision`."""

    sha256: str
    scoring_revision: int


class TrainedOn(DatasetReference):
    """The rows that training or validation could sample, in a form that identifies them in any dataset.

    Attributes:
        training_simulations: (family, simulation) pairs, as is `validation_simulations`.
        key_ranges: inclusive ranges of `params/key`, without the rows of recorded noise.
        generator: the revision of the generator that made rows from those keys; None if it is unknown.
    """

    training_rows: dict[str, int]
    validation_rows: dict[str, int]
    training_simulations: list[tuple[str, str]]
    validation_simulations: list[tuple[str, str]]
    key_ranges: list[tuple[Key, Key]]
    generator: str | None = None


class RunRecord(FrozenModel):
    """The content of run.json.

    Attributes:
        budget: the training cost.
        kept: the validation of the saved weights.
        code: None for a built-in model.
    """

    format_version: Literal[1]
    status: Status
    settings: RunSettings
    epochs: int = Field(ge=1)
    data: DataSpec
    software: dict[str, str]
    budget: TrainingCost
    kept: ValidationRecord | None
    history: list[ValidationRecord]
    trained_on: TrainedOn
    code: ModelCode | None = Field(default=None, exclude_if=lambda code: code is None)

    def build_summary(self) -> TrainingSummary:
        """What score files and trigger files state about the training."""
        return TrainingSummary(trained_on=self.trained_on, cost=self.budget, history=self.history)
