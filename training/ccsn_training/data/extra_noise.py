"""`--extra-noise`: noise rows of other datasets, such as recorded strain, for models that add signals to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ccsn_schema import Dataset
from ccsn_schema.format.constants import NOISE
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.data.pools import Rows, build_sampling_config
from ccsn_training.data.sampler import Seed
from ccsn_training.data.sources import read_rows
from ccsn_training.data.split import read_split_params, split_pools
from ccsn_training.models.base import ExtraNoise, NoiseBatch

BATCH_INTERVAL = 3
"""One batch in this many gets extra noise. The datasets take turns."""
ROWS_PER_BATCH_ROW = 2


@dataclass(frozen=True)
class NoisePool:
    """The noise rows of one dataset on one side of its split."""

    dataset: Dataset
    rows: Rows


def split_noise_rows(dataset: Dataset, seed: int) -> tuple[NoisePool, NoisePool]:
    """Return the training pool and the validation pool. Recorded noise is divided by GPS time."""
    manifest = dataset.manifest
    if not any(part.label == NOISE and part.rows for part in manifest.parts):
        raise CcsnError(f"--extra-noise needs noise rows, but dataset '{manifest.name}' has none.")
    config = build_sampling_config(dataset, NoiseBatch)
    training, validation = split_pools(manifest, read_split_params(dataset), config, seed)
    return NoisePool(dataset, training[NOISE]), NoisePool(dataset, validation[NOISE])


def draw_extra_noise(
    pools: Sequence[NoisePool], step: int, batch_rows: int, seed: Seed, device: torch.device
) -> ExtraNoise | None:
    """Return the extra noise of batch number `step`, or None if that batch has none."""
    turn, remainder = divmod(step, BATCH_INTERVAL)
    if remainder or not pools:
        return None
    pool = pools[turn % len(pools)]
    row_count, manifest = ROWS_PER_BATCH_ROW * batch_rows, pool.dataset.manifest
    rows = np.random.default_rng((*seed, step)).choice(pool.rows, row_count, replace=row_count > len(pool.rows))
    strain = read_rows(pool.dataset, "strain", rows, device).to(device, non_blocking=True)
    return ExtraNoise(strain, manifest.sample_rate_hz, manifest.band_hz or (0, manifest.sample_rate_hz / 2))
