"""`CoherentStatistic.reduce_pixels` for scoring on a CPU. The torch version serves training and other devices."""

import numpy as np
import torch
from torch import Tensor

from ccsn_training.models.coherent.cpu_plans import MaskConstants, build_bank_plan
from ccsn_training.models.coherent.glitch_tests import POWER_FLOOR
from ccsn_training.models.coherent.statistic import MAX_WINDOW_SAMPLES, CoherentStatistic, Reductions
from ccsn_training.models.common.templates import compute_log_prior
from ccsn_training.models.common.threads import run_on_threads


class CpuReducer:
    """Runs the kernels of `cpu_kernels` on rows of `samples` samples."""

    def __init__(self, statistic: CoherentStatistic, samples: int) -> None:
        self.row_shape = (len(statistic.basis), samples)
        padded_samples, blips, null_test = samples + -samples % MAX_WINDOW_SAMPLES, statistic.blips, statistic.null_test
        calibrations = [torch.stack(bank.compute_calibration(bank.compute_filters())) for bank in statistic.banks]
        blip_offset = blips.compute_filters().mean + compute_log_prior([blips])
        local_gain, pixel_gain, _ = null_test.gains.tolist()
        self.constants = (
            statistic.basis.numpy(),
            tuple(build_bank_plan(*pair, padded_samples) for pair in zip(statistic.banks, calibrations, strict=True)),
            build_bank_plan(blips, blip_offset[None], padded_samples),
            MaskConstants(local_gain, pixel_gain, POWER_FLOOR, null_test.by_frequency.detach().numpy()),
        )
        self.column_counts = [sum(bank.config.template_count for bank in statistic.banks), 6, 1]

    def reduce_pixels(self, strain: Tensor) -> Reductions:
        """Channels [B, 3, samples] -> the reductions of their streams."""
        from ccsn_training.models.coherent import cpu_kernels  # importing Numba takes 0.4 s
        from ccsn_training.models.common import simd

        rows = np.require(strain.detach().float().numpy(), requirements=["C", "W", "A"])
        results = np.empty((len(rows), sum(self.column_counts)), np.float32)

        def reduce_group(start: int) -> None:
            group = slice(start, start + simd.LANE_COUNT)
            cpu_kernels.reduce_rows(rows[group], *self.constants, results[group])

        run_on_threads(reduce_group, range(0, len(rows), simd.LANE_COUNT))
        evidence, null_sums, blip_ratio = torch.from_numpy(results).split(self.column_counts, dim=1)
        return Reductions(evidence, null_sums, blip_ratio[:, 0])
