"""The unit of conditioning: a span of coincident strain that is whitened with one PSD for each detector."""

from dataclasses import dataclass

from ccsn_signal.strain.psd import FFT_DURATION_S
from ccsn_signal.strain.recording import Recording
from ccsn_signal.strain.segments import Segment

EDGE_S = FFT_DURATION_S / 2  # a whitened sample depends on the strain this far to either side
DEFAULT_BLOCK_DURATION_S = 64.0


@dataclass(frozen=True)
class BlockInput:
    """One detector's strain for a block's PSD and filter, and the intervals of it that pass flags and vetoes."""

    recording: Recording
    good_segments: list[Segment]


@dataclass(frozen=True)
class StrainBlock:
    """[start_gps, end_gps) of several detectors. It holds file names and no samples, so workers can be sent it.

    `segments` are the analysable intervals within it. Between them are short vetoes, whose samples are finite.
    """

    start_gps: float
    end_gps: float
    segments: list[Segment]
    max_frequency_hz: float
    inputs: dict[str, BlockInput]

    @property
    def detectors(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    @property
    def sample_rate_hz(self) -> int:
        """The lowest of the detectors' sample rates."""
        return min(block_input.recording.sample_rate_hz for block_input in self.inputs.values())
