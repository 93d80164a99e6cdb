"""The papers' models in sliding windows beside the coherent ones, on the same strain and at one false-alarm rate.

Usage: python -m benchmarks.strain.row_models [CASE]... [--far RATE] [--device D] [--workers N] [--keep DIR]

Every time slide scores every window again, so the time of the background is inversely proportional to --far.
"""

import math
from typing import NamedTuple

from benchmarks.strain.mock_searches import create_parser, format_estimate, open_workspace
from ccsn_analysis.cli import parse_far_hz
from ccsn_analysis.stats.time_slides import compute_required_livetime_s
from ccsn_schema.utils.console import print_table

NEAR_THRESHOLD_SETS = ("injected", 1, [6, 36]), ("faint", 0.25, [4, 8])
INJECTION_INTERVAL_S = 4
MIN_NOISE_S = 1024
SEEDS_PER_CASE = 100


class Case(NamedTuple):
    """Volumes are relative to `models[0]`. An injection set is a name, a share of --injections and an SNR range."""

    recipe: str
    models: tuple[str, ...]
    injection_sets: tuple[tuple[str, float, list[int]], ...] = NEAR_THRESHOLD_SETS


CASES = {
    "et": Case("test2", ("et-coherent", "lvk-coherent", "excess-power", "et-cnn", "et-cs-cae")),
    "et-loud": Case("test2", ("et-cae",), (("injected", 0.5, [20, 300]),)),
    "ligo": Case("ligo-o4", ("lvk-coherent", "excess-power")),
}


def compare_models(workspace, name):
    case, arguments = CASES[name], workspace.arguments
    seed = arguments.seed + SEEDS_PER_CASE * list(CASES).index(name)
    background_s = math.ceil(compute_required_livetime_s(parse_far_hz(arguments.far)))
    noise_s = max(MIN_NOISE_S, 2 * math.ceil(math.sqrt(background_s)))
    noise = workspace.generate_strain(f"{name}/noise", case.recipe, seed, f"--duration={noise_s + 4}s")
    injected = [
        workspace.generate_strain(
            f"{name}/{label}",
            case.recipe,
            seed + index,
            f"--duration={round(share * arguments.injections) * INJECTION_INTERVAL_S}s",
            f"--inject-every={INJECTION_INTERVAL_S}s",
            f"--set=snr={{log_uniform: {snr_range}}}",
        )
        for index, (label, share, snr_range) in enumerate(case.injection_sets, 1)
    ]
    searches = [
        workspace.search_strain(f"{name}/{model}/{strain.name}", strain, model, background)
        for model in case.models
        for strain, background in ((noise, f"{background_s}s"), *((each, "0s") for each in injected))
    ]
    metrics = workspace.compute_metrics(f"{name}/report", searches, arguments.far)
    volumes = {
        comparison["model"]: format_estimate(comparison, "volume_ratio")
        for comparison in metrics.get("search_comparisons", ())
        if comparison["baseline"] == case.models[0]
    }
    print_table(
        (f"{name}, {arguments.far}, 95% intervals", "SNR50, geometric mean", "volume", *workspace.families),
        [
            (
                result["model"],
                format_estimate(result, "snr50_geometric_mean"),
                volumes.get(result["model"], ""),
                *(format_estimate(result["families"][family], "snr50") for family in workspace.families),
            )
            for result in metrics["searches"]
        ],
    )
    print(flush=True)


def main():
    parser = create_parser(__doc__, seed=32000)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--far", default="1/500s")
    parser.add_argument("--injections", type=int, default=400)
    arguments = parser.parse_args()
    with open_workspace(arguments) as workspace:
        for name in arguments.cases or CASES:
            compare_models(workspace, name)


if __name__ == "__main__":
    main()
