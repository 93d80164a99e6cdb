"""The `model` entry of a score or trigger file: the model's identity and a summary of its training."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ccsn_schema.format.manifest import FrozenModel, SourceRecord


class ValidationRecord(FrozenModel):
    """One point of the learning curves. `epoch` is fractional if the run stopped inside an epoch."""

    stage: str
    epoch: float
    steps: int
    minutes: float
    learning_rate: float
    training: dict[str, float]
    validation: dict[str, float]


class TrainingCost(BaseModel):
    """Counters that the trainer updates. `rows` counts signals (noise pairs, or labelled rows) over all ranks."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    steps: int = 0
    rows: int = 0
    signals: int = 0
    signal_reuse: float = 0
    minutes: float = 0
    training_s: float = 0
    validation_s: float = 0
    data_wait_s: float = 0
    hardware: str = ""


def compute_content_keys(sources: Sequence[SourceRecord]) -> list[tuple[str, str]]:
    """Return a key for each source that is equal for copies of one waveform, whatever their family.

    It is the file's hash, with the entry's name if the file holds many simulations: that is, if one family lists it
    under several groups.
    """
    groups_by_file: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for source in sources:
        groups_by_file[source.family, source.sha256].add(source.group)
    archive_hashes = {sha256 for (_, sha256), groups in groups_by_file.items() if len(groups) > 1}
    return [(source.sha256, source.name.lower() if source.sha256 in archive_hashes else "") for source in sources]


class DatasetReference(FrozenModel):
    """The data on which a model was trained or validated.

    Attributes:
        dataset, dataset_id: the `name` and `id` of the manifest.
        sources: the numerical waveforms that were used.
        gps_intervals: the recorded noise that was used, as sorted, disjoint [start, end] intervals.
    """

    dataset: str
    dataset_id: str = ""
    sources: list[SourceRecord] = Field(default_factory=list)
    gps_intervals: list[tuple[float, float]] = Field(default_factory=list)

    def mark_seen_sources(self, sources: Sequence[SourceRecord]) -> list[bool]:
        """Return whether each of another dataset's `sources` shares a group or its content with a source in use."""
        keys = compute_content_keys([*self.sources, *sources])
        seen_groups, seen_keys = {source.group for source in self.sources}, set(keys[: len(self.sources)])
        pairs = zip(sources, keys[len(self.sources) :], strict=True)
        return [source.group in seen_groups or key in seen_keys for source, key in pairs]


class TrainingSummary(FrozenModel):
    """How a model was trained. Its keys are stored at the top level of the identity, `cost` as `budget`."""

    trained_on: DatasetReference
    cost: TrainingCost
    history: list[ValidationRecord]

    def to_identity_fields(self) -> dict[str, Any]:
        """Return the entries to add to a `ModelIdentity`."""
        return self.model_dump(exclude={"cost"}) | {"budget": self.cost.model_dump()}


class ModelIdentity(FrozenModel):
    """Identifies the model that produced a set of scores. Additional keys are preserved.

    Attributes:
        id: distinguishes two models with the same name.
        scoring_revision: increases when the same weights give different scores; 0 if the file does not state it.
    """

    model_config = ConfigDict(extra="allow")

    name: str = Field(min_length=1)
    id: str = ""
    scoring_revision: int = 0

    def get_training_summary(self) -> TrainingSummary | None:
        """Return None for an untrained statistic, or a third-party model that describes its training otherwise."""
        fields = self.model_extra or {}
        try:
            return TrainingSummary.model_validate(fields | {"cost": fields.get("budget")})
        except ValidationError:
            return None
