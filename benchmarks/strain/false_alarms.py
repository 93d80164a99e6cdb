"""The number of events below each false-alarm rate in glitchy noise, beside the number that the rate predicts.

Usage: python -m benchmarks.strain.false_alarms [CASE]... [--hours N] [--model NAME]

Each simulated hour has its own seed and its own background. The recorded cases need CCSN_STRAIN_DIR, and veto its
mergers and the intervals on which the model was trained or tuned. `recorded-offsets` searches the same strain with L1
offset by up to 11 s: its coincidences are new, but its glitches recur, so its counts vary more than Poisson counts.
`search_sensitivity` prints the same table for Gaussian noise.
"""

import shutil

import numpy as np
from scipy import stats

from benchmarks.strain.mock_searches import create_parser, open_workspace
from benchmarks.strain.unseen_glitches import add_glitches
from ccsn_schema.utils.console import print_table
from ccsn_search import run_search

INVERSE_FARS_S = (200, 500, 1500, 5000, 15_000)
BACKGROUND = "10d"
GLITCH_INTERVAL_S = 20
RECORDED_RECIPES = ("recorded", "real-glitches")
OFFSETS_S = tuple(1.375 * step for step in range(-8, 9) if step)


def search_glitchy_noise(workspace):
    arguments = workspace.arguments
    for seed in range(arguments.seed, arguments.seed + arguments.hours):
        directory = workspace.generate_strain(f"noise-{seed}", "ligo-o4", seed, "--duration=1h")
        generator = np.random.default_rng(seed)
        for path in sorted(directory.glob("*.hdf5")):
            add_glitches(path, GLITCH_INTERVAL_S, generator)
        yield run_search(directory, model=arguments.model, background=BACKGROUND, device=arguments.device)
        shutil.rmtree(directory)


def search_recorded_noise(workspace, offsets_s):
    for recipe in RECORDED_RECIPES:
        directory = workspace.generate_strain(recipe, recipe, seed=0)
        for offset_s in offsets_s:
            yield workspace.search_with_offset(directory, workspace.arguments.model, BACKGROUND, offset_s)


CASES = {
    "unseen-glitches": search_glitchy_noise,
    "recorded": lambda workspace: search_recorded_noise(workspace, (0,)),
    "recorded-offsets": lambda workspace: search_recorded_noise(workspace, OFFSETS_S),
}


def print_counts(name, results):
    """A rate above that of all of a search's background events predicts only as many events as that rate does."""
    rows = []
    for inverse_far_s in INVERSE_FARS_S:
        found = sum(np.sum(result.events["far_hz"] <= 1 / inverse_far_s) for result in results)
        expected = sum(
            result.livetime_s * min(1 / inverse_far_s, result.background["weight"].sum() / result.background_livetime_s)
            for result in results
        )
        interval = "{:.0f} to {:.0f}".format(*stats.poisson.interval(0.95, expected))
        rows.append((f"1 in {inverse_far_s:,} s", found, f"{expected:.1f}", interval))
    livetime_s = sum(result.livetime_s for result in results)
    print_table((f"{name}, {livetime_s:,.0f} s", "events", "expected", "95% Poisson interval"), rows)
    print(flush=True)


def main():
    parser = create_parser(__doc__, seed=34000)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--model", default="lvk-coherent")
    parser.add_argument("--hours", type=int, default=6, help="of noise with unseen glitches")
    arguments = parser.parse_args()
    with open_workspace(arguments) as workspace:
        for name in arguments.cases or CASES:
            print_counts(name, list(CASES[name](workspace)))


if __name__ == "__main__":
    main()
