"""Sensitivity of `search run` in Gaussian, glitchy and recorded noise, from strain files to `analyze report`.

Usage: python -m benchmarks.strain.search_sensitivity [CASE]... [--keep DIR] [--model NAME] [--scale X]

`ligo-o4`, `ligo-o5` and `ce-et` compute ten years of background. The recorded cases and `with-weak-virgo` need
CCSN_STRAIN_DIR; they veto its mergers and the intervals on which the model was trained or tuned.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.strain.false_alarms import print_counts
from benchmarks.strain.mock_searches import create_parser, format_estimate, open_workspace, save_search
from ccsn_schema.dataset.triggers import read_triggers
from ccsn_schema.utils.console import print_table

FAINT_SNR, LOUD_SNR = "snr={log_uniform: [6, 36]}", "snr={log_uniform: [30, 1000]}"
INJECTION_INTERVAL_S = 6
SUBSECOND_OFFSETS_S = (0, 0.25, 0.5, 0.75)
SEEDS_PER_CASE = 100


class Case(NamedTuple):
    """`faint_s` and `loud_s` are the durations of injected strain. Recorded strain is reused with other seeds."""

    fars: tuple[str, ...]
    background: str
    noise_s: int
    faint_s: int
    loud_s: int
    is_recorded: bool = False


# T seconds of strain from n sites allow T² / (n - 1) seconds of background.
CASES = {
    "ligo-o4": Case(("1/d", "1/y"), "10y", 17_800, 9600, 3600),
    "ligo-o5": Case(("1/d", "1/y"), "10y", 17_800, 7200, 0),
    "ce-et": Case(("1/d", "1/y"), "10y", 25_200, 7200, 0),
    "synthetic-glitches": Case(("1/d",), "30d", 3600, 3600, 1200),
    "with-weak-virgo": Case(("1/d",), "20d", 2400, 3600, 0),
    "recorded": Case(("1/1500s",), "1y", 130, 3900, 1300, is_recorded=True),
    "real-glitches": Case(("1/15000s", "1/d"), "1y", 530, 4240, 2120, is_recorded=True),
    "gaussian": Case(("1/1500s",), "5d", 1800, 7200, 1200),
}


def search_recorded_noise(workspace, name, model, background):
    """Pool the time slides at every one of SUBSECOND_OFFSETS_S, since whole seconds give too little background."""
    if not workspace.has_search(f"{name}/noise"):
        strain_directory = workspace.generate_strain(f"{name}/noise-strain", name, seed=0)
        results = [
            workspace.search_with_offset(strain_directory, model, background, offset_s)
            for offset_s in SUBSECOND_OFFSETS_S
        ]
        for result, offset_s in zip(results, SUBSECOND_OFFSETS_S, strict=True):
            result.background["time_L1"] -= offset_s
        events = np.concatenate([result.background for result in results])
        pooled = replace(
            results[0],
            background=events[np.argsort(-events["stat"])],
            background_livetime_s=sum(result.background_livetime_s for result in results),
        )
        save_search(pooled, strain_directory, workspace.directory / name / "noise")
    return workspace.directory / name / "noise"


def search_case(workspace, name):
    """Return the directories of the search of noise and of the searches of injected strain."""
    case, arguments = CASES[name], workspace.arguments
    seed, background = arguments.seed + SEEDS_PER_CASE * list(CASES).index(name), case.background
    runs = []
    for snr, duration_s in ((FAINT_SNR, case.faint_s), (LOUD_SNR, case.loud_s)):
        duration_s = math.ceil(duration_s * arguments.scale)
        options = [f"--inject-every={INJECTION_INTERVAL_S}s", f"--set={snr}"]
        if case.is_recorded:
            runs += [options] * math.ceil(duration_s / case.noise_s)
        elif duration_s:
            runs.append([*options, f"--duration={duration_s}s"])
    injected = [
        workspace.generate_and_search(f"{name}/injected-{index}", arguments.model, "0s", name, seed + index, *options)
        for index, options in enumerate(runs, 1)
    ]
    if case.is_recorded:
        return [search_recorded_noise(workspace, name, arguments.model, background), *injected]
    duration = f"--duration={case.noise_s}s"
    return [
        workspace.generate_and_search(f"{name}/noise", arguments.model, background, name, seed, duration),
        *injected,
    ]


def print_case(workspace, name, searches):
    fars = CASES[name].fars
    results = [workspace.compute_metrics(f"{name}/report", searches, far)["searches"][0] for far in fars]
    rows = {
        "injections": [result["signals"] for result in results],
        "seconds of background": [f"{result['background_livetime_s']:,.0f}" for result in results],
        "threshold": [format_estimate(result, "threshold") for result in results],
        "SNR50, geometric mean": [format_estimate(result, "snr50_geometric_mean") for result in results],
    }
    if CASES[name].loud_s:
        rows["found at SNR 30-1,000"] = [format_estimate(result, "loud_efficiency") for result in results]
    for key, label in (("snr50", "SNR50"), ("d50_kpc", "D50 (kpc)")):
        for family in workspace.families:
            rows[f"{label}, {family}"] = [format_estimate(result["families"][family], key) for result in results]
    print_table((f"{name}, 95% intervals", *fars), [(label, *cells) for label, cells in rows.items()])
    print_counts(name, [read_triggers(searches[0])])


def main():
    parser = create_parser(__doc__, seed=31000)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--model", default="lvk-coherent")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of injections")
    arguments = parser.parse_args()
    with open_workspace(arguments) as workspace:
        for name in arguments.cases or CASES:
            print_case(workspace, name, search_case(workspace, name))


if __name__ == "__main__":
    main()
