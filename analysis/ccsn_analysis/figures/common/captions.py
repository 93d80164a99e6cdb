"""Text that several figures share."""

from ccsn_analysis.formatting import format_far
from ccsn_analysis.metrics.result import Result
from ccsn_schema.utils.console import format_power_of_ten

INTERVALS = "Bands and bars are 95% confidence intervals that include the threshold's error."
ARBITRARY_AXES = "The axes have no units, and distances between clusters are not meaningful."


def describe_operating_rate(result: Result) -> str:
    return f"FPR {format_power_of_ten(result.operating_fpr)} ({format_far(result.operating_far_hz)})"


def describe_fpr_conversion(result: Result) -> str:
    return (
        f"A false-positive rate (FPR) is per row of {result.table.row_duration_s:.3g} s: {format_power_of_ten(1e-3)} "
        f"is a false-alarm rate of {format_far(result.to_far_hz(1e-3))}."
    )


def describe_embedded_signals(result: Result) -> str:
    distance_kpc, _ = result.table.nearest_signals
    return "" if distance_kpc is None else f"The signals are those at {distance_kpc:g} kpc."
