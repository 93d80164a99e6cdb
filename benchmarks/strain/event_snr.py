"""The network SNR that `search run` reports for detected injections, against the injected SNR.

    python -m benchmarks.strain.event_snr

The rows in recorded noise need CCSN_STRAIN_DIR.
"""

import os

import numpy as np

from benchmarks.strain.mock_searches import create_parser, open_workspace
from ccsn_analysis.inputs.search_directory import read_search_directory

SNR_RANGES = ((10, 20), (20, 100))
MODEL = "lvk-coherent"
MIN_STAT = 3
GAUSSIAN_CASES = {
    "Gaussian": ("gaussian", "--duration=2000s"),
    "Gaussian, 24-480 Hz": ("gaussian", "--duration=2000s", "--set=sample_rate_hz=1024", "--set=band_hz=[24, 480]"),
}
RECORDED_CASES = {"Recorded, 24-480 Hz": ("real-glitches",)}


def compute_snr_ratios(search_directory):
    """Return the reported SNR of the loudest event of each detected injection, divided by the injected SNR."""
    search = read_search_directory(search_directory)
    is_detected = search.injections["stat"] > MIN_STAT
    events = search.triggers.events[search.injections["event_index"][is_detected]]
    return events["snr"] / search.injections["network_snr"][is_detected]


def main():
    arguments = create_parser(__doc__, seed=8363, has_background=False).parse_args()
    cases = GAUSSIAN_CASES | (RECORDED_CASES if os.environ.get("CCSN_STRAIN_DIR") else {})
    print("| Noise | Injected SNR | Events | Reported / injected: median | 5% to 95% |\n" + "| --- " * 5 + "|")
    with open_workspace(arguments) as workspace:
        for case_index, (title, (recipe, *options)) in enumerate(cases.items()):
            for low, high in SNR_RANGES:
                injection_options = "--inject-every=5s", f"--set=snr={{log_uniform: [{low}, {high}]}}"
                name = f"snr-{case_index}-{low}"
                search_directory = workspace.generate_and_search(
                    name, MODEL, "0s", recipe, arguments.seed, *options, *injection_options
                )
                ratios = compute_snr_ratios(search_directory)
                lower, median, upper = np.percentile(ratios, [5, 50, 95])
                print(f"| {title} | {low}-{high} | {len(ratios)} | {median:.2f} | {lower:.2f} to {upper:.2f} |")


if __name__ == "__main__":
    main()
