"""A model that is ready to score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ccsn_schema.utils.errors import CcsnError
from ccsn_training import hardware
from ccsn_training.inference.noise_check import NoiseCheck
from ccsn_training.models.base import Model, Output
from ccsn_training.runs.record import RunRecord


class Detector:
    """The result of `load`.

    Attributes:
        spec: the data that the model is valid for.
        run: the record of its training; None for a statistic that needs none.
        identity: the `model` entry of its score files.
        thresholds: a pretrained model's threshold for each false-positive rate per row; otherwise empty.
        batch_size: the number of rows that the model processes at once.
    """

    def __init__(
        self,
        model: Model[Any],
        run: RunRecord | None,
        identity: dict[str, Any],
        device: torch.device,
        precision: str,
        batch_size: int,
    ) -> None:
        self.model, self.spec, self.run, self.identity = model, model.spec, run, identity
        self.device, self.precision, self.batch_size = device, precision, batch_size
        self.thresholds: dict[float, float] = {}
        self._noise_check = NoiseCheck(self.spec)
        model.to(device).eval().requires_grad_(False)
        model.prepare_for_scoring()
        # Freeing one large, untouched block raises glibc's dynamic M_MMAP_THRESHOLD (see `man mallopt`). Otherwise
        # each batch's temporaries are unmapped and faulted in again, which makes scoring about 1.5 times slower.
        torch.empty(31 * 2**20, dtype=torch.uint8)

    def __repr__(self) -> str:
        return f"<Detector '{self.identity['name']}' for {self.spec}>"

    def score(self, strain: ArrayLike | Tensor) -> NDArray[np.float32]:
        """Whitened series [n, detectors, samples] -> scores [n]; higher is more signal-like.

        Power outside the model's band is removed. Rows whose noise has another level or a narrower band are refused.
        """
        rows = strain.detach() if isinstance(strain, Tensor) else np.asarray(strain)
        self._check_shape_and_dtype(rows)
        scores = np.empty(len(rows), np.float32)
        if not len(rows):
            return scores
        with hardware.use_torch_settings(self.device):
            needs_filter = self._noise_check.check_rows(lambda: self._iterate_batches(rows))
            for index, batch in enumerate(self._iterate_batches(rows)):
                indices = slice(index * self.batch_size, (index + 1) * self.batch_size)
                limited = self._noise_check.limit_band(batch, needs_filter[indices])
                scores[indices] = self.infer(limited, indices.start)["score"]
        return scores

    def score_batch(self, strain: Tensor) -> Tensor:
        """Float32 [n, detectors, samples] -> scores [n] on `device`, without validation or synchronization.

        Use it on strain whose thresholds you measure yourself, as a search does.
        """
        return torch.cat([self.infer_batch(batch).score for batch in strain.split(self.batch_size)])

    @torch.inference_mode()
    def infer_batch(self, strain: Tensor) -> Output:
        """Run the model on one batch, without validation or synchronization."""
        with hardware.use_torch_settings(self.device), hardware.get_autocast_context(self.device, self.precision):
            return self.model.infer(strain.to(self.device, non_blocking=True))

    def infer(self, rows: Tensor, first_row: int = 0) -> dict[str, NDArray[Any]]:
        """Return the per-row fields of `Output` for finite float32 `rows`, which errors number from `first_row`."""
        rows = rows.to(self.device, non_blocking=True)
        batches: dict[str, list[Tensor]] = {}
        for batch in rows.split(self.batch_size):
            for name, value in vars(self.infer_batch(batch)).items():
                if value is not None and name != "squared_error":
                    batches.setdefault(name, []).append(value.float() if value.is_floating_point() else value)
        fields = {name: torch.cat(values).cpu().numpy() for name, values in batches.items()}
        for invalid, problem in [
            (~rows.flatten(1).sum(1).isfinite().cpu().numpy(), "holds NaN or infinity. Repair it or leave it out."),
            (~np.isfinite(fields["score"]), "is too loud to score. Whiten it, so that its noise has unit variance."),
        ]:
            if invalid.any():
                raise CcsnError(f"Row {first_row + int(invalid.argmax()):,} {problem}")
        return fields

    def _check_shape_and_dtype(self, rows: NDArray[Any] | Tensor) -> None:
        shape = (len(self.spec.detectors), self.spec.samples)
        if rows.shape[1:] != shape:
            hint = " For one row, pass strain[None]." if rows.shape == shape else ""
            raise CcsnError(
                f"The strain has the shape {tuple(rows.shape)}, but this model takes [n, {shape[0]}, {shape[1]}]: "
                f"{self.spec}.{hint}"
            )
        if not (rows.is_floating_point() if isinstance(rows, Tensor) else rows.dtype.kind == "f"):
            raise CcsnError(f"The strain has the type {rows.dtype}, but should be float32.")

    def _iterate_batches(self, rows: NDArray[Any] | Tensor) -> Iterator[Tensor]:
        """Yield batches of `rows` as contiguous float32 on `device`."""
        for start in range(0, len(rows), self.batch_size):
            batch = rows[start : start + self.batch_size]
            if not isinstance(batch, Tensor):
                batch = torch.from_numpy(np.require(batch, np.float32, ["C", "W", "A"]))
            yield batch.to(self.device, torch.float32).contiguous()
