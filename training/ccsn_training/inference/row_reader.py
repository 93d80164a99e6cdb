"""The model input of each row of a dataset."""

import logging
import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from ccsn_schema import Dataset
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import Part
from ccsn_schema.utils.errors import CcsnError
from ccsn_training.data.pairing import select_noise_rows
from ccsn_training.data.pools import Rows
from ccsn_training.data.sources import read_rows
from ccsn_training.inference.scorer import Detector

CHUNK_BYTES = 8 * 2**20

log = logging.getLogger(__name__)


class RowReader:
    """Reads a row's `strain`; failing that its stored spectrogram; failing that its clean signal plus a noise row.

    Attributes:
        noise_rows: the noise rows that store `strain`.
        noise_row_of: for each row, the row that holds its noise: itself, unless it is a clean signal.
    """

    def __init__(self, data: Dataset, detector: Detector) -> None:
        self.data, self.detector = data, detector
        self.parts = [part for part in data.manifest.parts if part.rows]
        self.stops = np.cumsum([part.rows for part in self.parts])
        self.noise_rows = data.rows(
            part.name for part in self.parts if part.label == constants.NOISE and "strain" in part.arrays
        )
        self.arrays = [self._select_array(part) for part in self.parts]
        self.noise_row_of = np.arange(len(data))
        if clean_parts := [part.name for part, array in zip(self.parts, self.arrays, strict=True) if array == "signal"]:
            signal_rows = data.rows(clean_parts)
            self.noise_row_of[signal_rows] = select_noise_rows(data, signal_rows)

    def _select_array(self, part: Part) -> str:
        manifest, model = self.data.manifest, self.detector.model
        if "strain" in part.arrays:
            return "strain"
        takes_images = model.accepts_spectrograms and manifest.spectrogram == model.spec.spectrogram
        if "spectrogram" in part.arrays and takes_images:
            return "spectrogram"
        if "signal" in part.arrays and len(self.noise_rows):
            log.info("Part '%s' holds clean signals: each is scored with one of the noise rows added.", part.name)
            return "signal"
        raise CcsnError(f"Part '{part.name}' of '{manifest.name}' has no 'strain' to score. Use a test set.")

    def iterate_chunks(self) -> Iterator[Rows]:
        """Yield all rows in order, in chunks of whole batches that stay inside one part."""
        batch_size = self.detector.batch_size
        for part, array, stop in zip(self.parts, self.arrays, self.stops, strict=True):
            batch_bytes = 4 * math.prod(self.data.manifest.get_row_shape(array)) * batch_size
            chunk_rows = batch_size * max(1, CHUNK_BYTES // batch_bytes)
            for start in range(stop - part.rows, stop, chunk_rows):
                yield np.arange(start, min(start + chunk_rows, stop))

    def read_inputs(self, rows: Rows) -> Tensor:
        """Return the inputs of `rows`, which must belong to parts that are scored from the same array."""
        array = self.arrays[np.searchsorted(self.stops, rows[0], side="right")]
        inputs = read_rows(self.data, array, rows, self.detector.device)
        if array == "signal":
            np.add(inputs.numpy(), self.data.read("strain", self.noise_row_of[rows]), out=inputs.numpy())
        return inputs
