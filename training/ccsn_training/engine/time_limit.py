"""Decides when a stage must stop to meet its deadline."""

import time
from dataclasses import dataclass

VALIDATION_ESTIMATE_STEPS = 4
"""Until a validation has been timed, it is assumed to last this many training steps."""


@dataclass
class TimeLimit:
    """`deadline` is on the clock of `time.monotonic`. `step_s` and `validation_s` are the latest measured durations."""

    deadline: float
    step_s: float = 0.0
    validation_s: float = 0.0

    def is_reached(self) -> bool:
        """Whether the remaining time is needed for the final validation."""
        return time.monotonic() + (self.validation_s or VALIDATION_ESTIMATE_STEPS * self.step_s) >= self.deadline
