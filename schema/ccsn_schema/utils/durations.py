"""Durations as users write them: 0s, 90s, 2h, 30d, 10y."""

import re

from ccsn_schema.utils.errors import CcsnError

SECONDS_PER_UNIT = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0, "y": 365.25 * 86_400.0}


def parse_duration_s(text: str, parameter_name: str = "The duration") -> float:
    """Convert a non-negative number with a unit to seconds. A year is a Julian year."""
    match = re.fullmatch(r"((?:\d{1,20}\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?) ?([a-z]+)", text.strip().lower())
    if not match or match[2] not in SECONDS_PER_UNIT:
        raise CcsnError(
            f"{parameter_name} is {text!r}, but must be a number and a unit ({', '.join(SECONDS_PER_UNIT)}), "
            "such as 90s or 2h."
        )
    return float(match[1]) * SECONDS_PER_UNIT[match[2]]
