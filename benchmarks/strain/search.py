"""Sensitivity and speed of `search run` and of pycWB (coherent WaveBurst), on the same files from `datagen strain`.

Usage: python -m benchmarks.strain.search PYCWB_PYTHON [gaussian | real-glitches | speed]... [--keep DIR]

PYCWB_PYTHON is the interpreter of a separate environment with pycwb==1.1.0rc1, which runs in an empty network
namespace. pycWB is lightly tuned and has no XGBoost ranking, so an expert would get more from it. `real-glitches`
needs CCSN_STRAIN_DIR. Speeds are in CPU seconds of one thread, without imports and compilation.
"""

import time
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.harness import hardware
from benchmarks.strain.mock_searches import create_parser, format_estimate, open_workspace
from benchmarks.strain.pycwb_search import PycwbEnvironment, list_jobs, read_job_result, write_search_directory
from ccsn_schema.utils.console import print_table
from ccsn_search import run_search

INJECTION_INTERVAL = "--inject-every=4s"
SPEED_STRAIN_S, SPEED_JOB_S, SPEED_LAG_COUNT = 2052, 240, 20


class Case(NamedTuple):
    """Each entry of `injected_options` gives one directory of injected strain. `settings` are pycWB's."""

    recipe: str
    fars: tuple[str, ...]
    noise_options: tuple[str, ...]
    injected_options: list[tuple[str, ...]]
    max_lag_count: int
    settings: dict[str, float]


CASES = {
    "gaussian": Case(
        "ligo-o4",
        ("1/1500s",),
        ("--duration=608s",),
        [("--duration=1808s", "--set=snr={log_uniform: [5, 22]}")],
        50,
        {"lagStep": 1.0},
    ),
    # Lags stay inside a stretch of 86 s, so they need steps of 0.25 s to resolve the rate.
    "real-glitches": Case(
        "real-glitches",
        ("1/15000s",),
        (),
        [("--set=snr={log_uniform: [5, 30]}",)] * 3,
        350,
        {"lagStep": 0.25, "inRate": 2048, "l_high": 7, "fLow": 24.0, "fHigh": 480.0, "netRHO": 4.0},
    ),
}


def compare_sensitivity(workspace, pycwb, name):
    case, seed = CASES[name], workspace.arguments.seed
    noise = workspace.generate_strain(f"{name}/noise", case.recipe, seed, *case.noise_options)
    injected = [
        workspace.generate_strain(f"{name}/injected-{index}", case.recipe, seed + index, *options, INJECTION_INTERVAL)
        for index, options in enumerate(case.injected_options, 1)
    ]
    pycwb_directory = workspace.directory / name / "pycwb"
    jobs = {noise: list_jobs(noise, pycwb_directory, case.settings, case.max_lag_count)}
    jobs |= {each: list_jobs(each, pycwb_directory, case.settings, noise_jobs=jobs[noise]) for each in injected}
    pycwb.run_jobs([job for own in jobs.values() for job in own])
    searches = [write_search_directory(own, pycwb_directory / each.name) for each, own in jobs.items()]
    model = workspace.arguments.model
    for each in jobs:
        background = "1y" if each == noise else "0s"
        searches.append(workspace.search_strain(f"{name}/search/{each.name}", each, model, background))
    for far in case.fars:
        metrics = workspace.compute_metrics(f"{name}/report", searches, far)
        results, [comparison] = metrics["searches"], metrics["search_comparisons"]
        print_table(
            (f"{name}, {far}, 95% intervals", *(result["model"] for result in results)),
            [
                ("injections", *(result["signals"] for result in results)),
                ("seconds of background", *(f"{result['background_livetime_s']:,.0f}" for result in results)),
                *(
                    (f"SNR50, {family}", *(format_estimate(each["families"][family], "snr50") for each in results))
                    for family in workspace.families
                ),
                ("SNR50, geometric mean", *(format_estimate(result, "snr50_geometric_mean") for result in results)),
                ("volume ratio", 1, format_estimate(comparison, "volume_ratio")),
            ],
        )


def compare_speed(workspace, pycwb):
    """pycWB's cost is proportional to the livetime, so it searches only the first SPEED_JOB_S of the files."""
    strain = workspace.generate_strain(
        "speed/noise", "ligo-o4", workspace.arguments.seed, f"--duration={SPEED_STRAIN_S}s"
    )
    job = list_jobs(strain, workspace.directory / "speed", CASES["gaussian"].settings, SPEED_LAG_COUNT)[0]
    job["segment"][1] = job["segment"][0] + SPEED_JOB_S
    pycwb.run_jobs([job])
    timing = read_job_result(job)
    peer_speeds = SPEED_JOB_S / timing["zero_lag_cpu_s"], timing["background_livetime_s"] / timing["background_cpu_s"]

    def time_search(background):
        start_cpu_s = time.process_time()
        result = run_search(strain, background=background, model=workspace.arguments.model, device="cpu")
        return result, time.process_time() - start_cpu_s

    torch.set_num_threads(1)
    _, (zero_lag, zero_lag_cpu_s), (slides, total_cpu_s) = map(time_search, ("1h", "0s", "1y"))
    own_speeds = zero_lag.livetime_s / zero_lag_cpu_s, slides.background_livetime_s / (total_cpu_s - zero_lag_cpu_s)
    print(hardware())
    print_table(
        ("seconds per CPU second", "pycWB", workspace.arguments.model, "ratio"),
        [
            (kind, f"{peer:,.1f}", f"{own:,.0f}", f"{own / peer:,.0f}")
            for kind, peer, own in zip(("strain", "background"), peer_speeds, own_speeds, strict=True)
        ],
    )


def main():
    parser = create_parser(__doc__, seed=1600)
    parser.add_argument("python", metavar="PYCWB_PYTHON")
    parser.add_argument("cases", nargs="*", choices=[*CASES, "speed"], help="all by default")
    parser.add_argument("--cross-talk", type=Path, help="pycWB's cross-talk catalogue; made in 6 minutes if absent")
    parser.add_argument("--model", default="lvk-coherent")
    arguments = parser.parse_intermixed_args()
    with open_workspace(arguments) as workspace:
        cross_talk_file = (arguments.cross_talk or workspace.directory / "cross-talk.bin").resolve()
        pycwb = PycwbEnvironment(arguments.python, cross_talk_file)
        for name in arguments.cases or [*CASES, "speed"]:
            if name == "speed":
                compare_speed(workspace, pycwb)
            else:
                compare_sensitivity(workspace, pycwb, name)


if __name__ == "__main__":
    main()
