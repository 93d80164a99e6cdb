"""Text for rates and distances, shared by messages, tables and figures."""

from ccsn_schema.utils.durations import SECONDS_PER_UNIT

DAY_S, YEAR_S = SECONDS_PER_UNIT["d"], SECONDS_PER_UNIT["y"]


def _format_three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_far(far_hz: float) -> str:
    """Return a false-alarm rate as text such as '57.6 per day' or '1 per year'."""
    period_s, unit = (DAY_S, "day") if far_hz * DAY_S > 0.0999 else (YEAR_S, "year")
    return f"{_format_three_digits(far_hz * period_s)} per {unit}"


def format_livetime(duration_s: float) -> str:
    """Return text such as '1,500 s', '12.5 d' or '10 y'."""
    scale_s, unit = (YEAR_S, "y") if duration_s >= YEAR_S else (DAY_S, "d") if duration_s >= DAY_S else (1, "s")
    return f"{_format_three_digits(duration_s / scale_s)} {unit}"


def format_distance(distance_kpc: float | None) -> str:
    return "all distances" if distance_kpc is None else f"{distance_kpc:g} kpc"
