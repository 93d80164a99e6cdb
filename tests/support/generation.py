"""In-process access to generated rows, and the independent references that they are compared with."""

from functools import cache

import numpy as np

from ccsn_datagen.catalogs.polarization import compute_polarization_weights
from ccsn_datagen.config.loader import load_registry
from ccsn_datagen.pipeline.plan import plan_build
from ccsn_datagen.utils.random_streams import RandomStreams


def plan_recipe(name, recipes=None, **settings):
    """Return the shard generator of a recipe. A double underscore in a keyword stands for the dot in a key."""
    overrides = [(key.replace("__", "."), value) for key, value in settings.items()]
    return plan_build(name, load_registry(recipes).resolve_recipe(name, overrides))


def generate_rows(generator, part, row_count, first_row=0):
    arrays, _ = generator.generate_rows(part, first_row, row_count)
    return {name.removeprefix("params/"): values for name, values in arrays.items()}


@cache
def get_pycbc_detector(name):
    from astropy.utils import iers
    from pycbc.detector import Detector

    iers.conf.auto_download, iers.conf.auto_max_age = False, None
    return Detector(name)


def synthesize_polarizations(generator, part, rows, index):
    """Return h+ and hx of a row at its distance, and the time of their first sample. The row must be a first draw."""
    source = next(iter(generator.injectors[part].sources.values()))
    if rows["source"][index] < 0:
        waveforms = source.sample_waveforms(RandomStreams(rows["key"][index : index + 1]))
        spectra = waveforms.synthesize_spectra(np.array([0]))[0, :, : generator.noise.grid.bins]
        series, lead_s = np.fft.irfft(spectra.astype(complex)) * generator.plan.sample_rate_hz, 0
    else:
        waveform = source.bank.waveforms[rows["source"][index]]
        series = (
            compute_polarization_weights(waveform.kind, rows["inclination"][index], rows["azimuth"][index])[0]
            @ waveform.basis
        )
        lead_s = source.bank.lead_s
    return series * 1e-22 * 10 / rows["distance_kpc"][index], rows["start_s"][index] - lead_s
