"""Estimates the duration of a stage from its first steps, and shows a progress bar."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from ccsn_schema.utils.console import show_progress
from ccsn_training import distributed

WARMUP_STEPS = 1
TIMED_STEPS = 3
VALIDATION_TIME_FRACTION = 0.1
"""Of an epoch's training time: a quarter of the rows, and no backward pass."""

log = logging.getLogger(__name__)


def format_duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.1f} {unit}"
    return f"{seconds:.{0 if seconds > 10 else 1}f} s"


class ProgressReporter(ExitStack):
    """The bar counts rows, or seconds if the stage will reach `deadline` first. Only rank 0 reports."""

    def __init__(self, stage_name: str, epoch_rows: int, remaining_rows: int, deadline: float) -> None:
        super().__init__()
        self._stage_name, self._epoch_rows, self._deadline = stage_name, epoch_rows, deadline
        self._remaining_rows = remaining_rows
        self._timings: list[tuple[int, float]] = []
        self._advance_bar: Callable[[float], object] | None = None
        self._counts_seconds = False
        self._reported_until = 0.0

    @property
    def is_timing(self) -> bool:
        """Whether the next step's duration enters the estimate."""
        return len(self._timings) < WARMUP_STEPS + TIMED_STEPS

    def record_step(self, row_count: int, duration_s: float) -> None:
        self._remaining_rows -= row_count
        if self.is_timing:
            self._timings.append((row_count, duration_s))
            if not self.is_timing and distributed.get_rank() == 0:
                self._report_estimate()
        elif self._advance_bar and self._counts_seconds:
            whole_s = int(min(time.monotonic(), self._deadline) - self._reported_until)
            self._reported_until += whole_s
            self._advance_bar(whole_s)
        elif self._advance_bar:
            self._advance_bar(row_count)

    def _report_estimate(self) -> None:
        row_counts, durations_s = zip(*self._timings[WARMUP_STEPS:], strict=True)
        row_s = (1 + VALIDATION_TIME_FRACTION) * sum(durations_s) / sum(row_counts)
        required_s, available_s = self._remaining_rows * row_s, max(0.0, self._deadline - time.monotonic())
        self._counts_seconds = available_s < required_s
        advice = "Ctrl-C or --max-minutes stops it sooner with a usable model."
        if self._counts_seconds:
            advice = f"--max-minutes stops it in {format_duration(available_s)}."
        log.info(
            "An epoch takes about %s, so stage '%s' will take about %s. %s",
            *(format_duration(self._epoch_rows * row_s), self._stage_name, format_duration(required_s), advice),
        )
        total, unit = (round(available_s), "s") if self._counts_seconds else (self._remaining_rows, "rows")
        self._advance_bar = self.enter_context(show_progress(self._stage_name, total, unit))
        self._reported_until = time.monotonic()
