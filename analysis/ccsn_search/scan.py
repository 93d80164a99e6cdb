"""Running one task: conditioning, features and triggers. Zero lag and time slides take the same path."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccsn_schema.format.triggers import GATE_DTYPE, Table
from ccsn_search.models.base import Arrays, SearchModel
from ccsn_search.time_slides import ScanTask
from ccsn_signal import StrainBlock, whiten_block

PARAMETER_NAMES = ("duration_s", "frequency_hz", "bandwidth_hz")

_CALLS_PER_TASK = 4


class ScanResult(NamedTuple):
    """A task's triggers before clustering, and at zero lag its gates."""

    triggers: Table
    gates: Table


@dataclass(frozen=True)
class _BlockFeatures:
    first_second: int
    arrays: Arrays
    gates: Table


class Scanner:
    """Keeps the features of the last task's blocks, most of which the next task needs."""

    def __init__(self, model: SearchModel, band_hz: tuple[float, float]) -> None:
        self._model, self._band_hz = model, band_hz
        self._cache: dict[tuple[int, float, str], _BlockFeatures] = {}

    def scan(self, task: ScanTask) -> ScanResult:
        features = self._load_features(task)
        is_zero_lag = task.shifts[0] == 0
        positions, step = range(task.second_count), math.ceil(self._model.task_seconds / _CALLS_PER_TASK)
        parts = [self._find_triggers(task, features, positions[first : first + step]) for first in positions[::step]]
        gates = [block.gates for blocks in features.values() for block in blocks if is_zero_lag]
        return ScanResult(np.concatenate(parts), np.concatenate([np.zeros(0, GATE_DTYPE), *gates]))

    def _load_features(self, task: ScanTask) -> dict[str, list[_BlockFeatures]]:
        block_starts = [block.segments[0][0] for block in task.blocks]
        needed = {
            (task.network_index, block_starts[index], detector): task.blocks[index]
            for detector, seconds in task.seconds.items()
            for index in np.unique(np.searchsorted(block_starts, seconds, "right") - 1)
        }
        self._cache = cache = {key: value for key, value in list(self._cache.items()) if key in needed}
        features: dict[str, list[_BlockFeatures]] = {detector: [] for detector in task.seconds}
        for key, block in needed.items():
            detector = key[-1]
            if key not in cache:
                cache[key] = self._extract_features(block, detector)
            features[detector].append(cache[key])
        return features

    def _extract_features(self, block: StrainBlock, detector: str) -> _BlockFeatures:
        single = replace(block, inputs={detector: block.inputs[detector]})
        whitened = whiten_block(single, self._model.get_sample_rate(block), self._band_hz, self._model.gate_sigma)
        first_second = round(block.start_gps) + self._model.context_s
        return _BlockFeatures(
            first_second, self._model.extract_features(whitened), np.array(whitened.gates, GATE_DTYPE)
        )

    def _find_triggers(self, task: ScanTask, features: dict[str, list[_BlockFeatures]], positions: range) -> Table:
        slide_count = len(task.shifts)
        offsets = np.stack([task.offsets[detector] for detector in features], axis=1)
        indices = (np.arange(len(positions))[:, None, None] + offsets).reshape(-1, len(features))
        seconds = {
            detector: task.seconds[detector][positions.start : positions.stop + task.offsets[detector].max()]
            for detector in features
        }
        gathered = {detector: _gather_features(features[detector], seconds[detector]) for detector in features}
        if is_zero_lag := task.shifts[0] == 0:
            found = self._model.find_triggers(gathered, indices)
        else:
            found = self._model.find_background_triggers(gathered, indices, task.strong_only)
        rows = found["row"]
        columns = {"shift": task.shifts[0] + (rows % slide_count).astype(np.int32), "stat": found["stat"]}
        starts = np.stack([each[column] for each, column in zip(seconds.values(), indices[rows].T, strict=True)], 1)
        columns["times"] = starts + found["time_s"].astype(np.float64)
        if is_zero_lag:
            columns |= {name: found[name] for name in ("snr", *PARAMETER_NAMES)}
        triggers = np.empty(len(rows), [(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
        for name, values in columns.items():
            triggers[name] = values
        return triggers


def _gather_features(blocks: list[_BlockFeatures], seconds: NDArray[np.int64]) -> Arrays:
    """The features of `seconds`, from blocks in order of time."""
    block_indices = np.searchsorted([block.first_second for block in blocks], seconds, "right") - 1
    breaks = np.flatnonzero((np.diff(seconds) != 1) | (np.diff(block_indices) != 0)) + 1
    pieces = []
    for first, stop in pairwise([0, *breaks, len(seconds)]):
        block = blocks[block_indices[first]]
        offset = seconds[first] - block.first_second
        pieces.append({name: values[offset : offset + stop - first] for name, values in block.arrays.items()})
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
