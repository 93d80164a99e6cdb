"""Print a model's efficiency on each part of a dataset, and the Neyman-Pearson bound.

Usage: python scripts/ceilings.py SCORE_FILE
"""

import sys
from pathlib import Path

import numpy as np

from ccsn_analysis.formatting import format_far
from ccsn_analysis.inputs.pooling import load_score_tables
from ccsn_analysis.metrics.evaluation import check_fpr_is_resolved
from ccsn_analysis.stats.neyman_pearson import compute_efficiency_bound
from ccsn_schema.utils.console import print_table
from ccsn_schema.utils.errors import CcsnError

FPR = 1e-2
PUBLISHED_FPR = 1e-4  # The rate of the results in arXiv:2601.01376.


def print_bounds(path: Path) -> None:
    [table] = load_score_tables([path])
    check_fpr_is_resolved(table, FPR)
    is_detected, lines = table["score"] > table.noise.get_quantile(FPR), []
    for index, part in enumerate(table.manifest.parts):
        if part.label in table.manifest.signal_classes:
            is_in_part = table["part"] == index
            snr = table["network_snr"][is_in_part]
            bounds = (compute_efficiency_bound(snr, fpr) for fpr in (FPR, PUBLISHED_FPR))
            fractions = (f"{fraction:.2%}" for fraction in (is_detected[is_in_part].mean(), *bounds))
            lines.append((part.name, f"{np.median(snr):.3g}", *fractions))
    rate, published_rate = (f"{fpr:g} ({format_far(fpr / table.row_duration_s)})" for fpr in (FPR, PUBLISHED_FPR))
    print_table(("part", "median SNR", f"efficiency at {rate}", "bound", f"bound at {published_rate}"), lines)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        print_bounds(Path(sys.argv[1]))
    except CcsnError as error:
        sys.exit(f"Error: {error}")
