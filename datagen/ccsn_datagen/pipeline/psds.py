"""Recovery of the PSDs that whitened a dataset in recorded noise."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccsn_datagen.noise.recorded import RecordedNoise
from ccsn_datagen.pipeline.rebuild import plan_rebuild
from ccsn_schema.format.manifest import Manifest
from ccsn_schema.utils.errors import CcsnError


def recover_psds(
    manifest: Manifest, psd_indices: Iterable[int] | None = None, inputs: str | Path | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Recompute PSDs from the dataset's strain files, after verifying the hashes of all its input files.

    Args:
        psd_indices: values of `params/psd_index`; by default all, in order.
        inputs: replaces the original recipe file's directory, as for `datagen rebuild --inputs`.

    Returns:
        Frequencies in Hz [bins], and the one-sided PSDs in 1/Hz that the whitening filters invert exactly
        [indices, detectors, bins]. They are very large or infinite outside the band.
    """
    noise = plan_rebuild(manifest, Path(inputs) if inputs else None).noise if manifest.noise_blocks else None
    if not isinstance(noise, RecordedNoise):
        raise CcsnError(f"'{manifest.name}' has no recorded noise. Its PSDs are in the manifest's `noise_curves`.")
    indices = range(len(noise.blocks)) if psd_indices is None else psd_indices
    psds = [noise.whiten_block(index).compute_effective_psd(noise.grid.fft_samples) for index in indices]
    return (np.arange(noise.grid.bins) * noise.grid.delta_f_hz).astype(np.float64), np.array(psds)
