"""Construction of each part's injector, and the checks that its waveforms fit in a row."""

import math
from collections.abc import Sequence

from ccsn_datagen.catalogs.selection import select_part_waveforms
from ccsn_datagen.catalogs.waveform import CropSettings, Waveform
from ccsn_datagen.config import phenomenological
from ccsn_datagen.config.recipe import Recipe
from ccsn_datagen.injection.base import Injector
from ccsn_datagen.injection.geometry import DetectorNetwork
from ccsn_datagen.injection.glitch import GlitchInjector
from ccsn_datagen.injection.supernova import EDGE_MARGIN_S, SupernovaInjector
from ccsn_datagen.sources.base import SignalSource
from ccsn_datagen.sources.numerical import NumericalSource, WaveformBank
from ccsn_datagen.sources.phenomenological import PhenomenologicalSource
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import DetectorGeometry
from ccsn_schema.utils.errors import CcsnError
from ccsn_signal.frequency_grid import FrequencyGrid

_TAPER_S = 0.25
_MIN_TAPER_S = 0.05


def build_injectors(
    recipe: Recipe, grid: FrequencyGrid, geometry: Sequence[DetectorGeometry]
) -> tuple[dict[str, Injector], Sequence[Waveform]]:
    """Return the injectors by part name (noise parts have none), and the waveforms that `params/source` indexes."""
    # All parts share one crop, whether or not they use each detector's own delay.
    max_delay_s = DetectorNetwork.from_geometry(geometry, own_delays=True).max_delay_s
    bank, indices = _load_waveform_bank(recipe, grid, max_delay_s)
    injectors: dict[str, Injector] = {}
    for part in recipe.resolve_parts():
        name = part.name
        if part.label == constants.GLITCH:
            injectors[name] = GlitchInjector(part, grid)
        elif part.is_signal:
            available: dict[str, SignalSource] = dict.fromkeys(
                (bank.waveforms[index].family for index in indices[name]), NumericalSource(bank, indices[name])
            )
            available[constants.PHENOMENOLOGICAL] = PhenomenologicalSource(part.phenomenological, grid)
            sources = {family: available[family] for family in part.families if family in available}
            network = DetectorNetwork.from_geometry(geometry, part.own_delays)
            injectors[name] = SupernovaInjector(part, grid, network, sources)
    return injectors, bank.waveforms


def _load_waveform_bank(
    recipe: Recipe, grid: FrequencyGrid, max_delay_s: float
) -> tuple[WaveformBank, dict[str, list[int]]]:
    """Return the waveforms that any part can draw, and each part's indices into them."""
    families = set(recipe.list_used_families())
    if constants.PHENOMENOLOGICAL in families:
        _check_waveform_fits("A phenomenological waveform", phenomenological.DURATION_S, None, recipe, max_delay_s)
    has_catalogs = bool(families - {constants.PHENOMENOLOGICAL})
    crop = _compute_crop(recipe, max_delay_s) if has_catalogs else CropSettings(recipe.sample_rate_hz, None, 0, 0)
    bank_indices: dict[Waveform, int] = {}
    indices = {
        name: [bank_indices.setdefault(waveform, len(bank_indices)) for waveform in waveforms]
        for name, waveforms in select_part_waveforms(recipe, crop).items()
    }
    bank = WaveformBank(list(bank_indices), grid, crop.lead_s)
    if bank.waveforms:
        longest = bank.waveforms[bank.length_s.argmax()]
        _check_waveform_fits(f"'{longest.name}' with its tapers", bank.length_s.max(), crop, recipe, max_delay_s)
    return bank, indices


def _compute_crop(recipe: Recipe, max_delay_s: float) -> CropSettings:
    """Return the crop of catalogue waveforms. Tapers are whole samples, and are shortened to fit in the row."""
    lead_s = tail_s = _TAPER_S
    if recipe.start_s:
        earliest_s, latest_s = recipe.start_s.bounds
        lead_s = min(lead_s, earliest_s - max_delay_s)
        if lead_s < _MIN_TAPER_S:
            raise CcsnError(
                f"start_s begins at {earliest_s:g}, but the leading taper and the arrival delays need a start_s of at "
                f"least {_MIN_TAPER_S + max_delay_s + 5e-4:.3f}."
            )
        if recipe.keep_s:
            tail_s = min(tail_s, recipe.duration_s - latest_s - max_delay_s - recipe.keep_s)
            if tail_s < _MIN_TAPER_S:
                raise CcsnError(
                    f"A waveform of keep_s = {recipe.keep_s:g} that starts at start_s = {latest_s:g} does not fit with "
                    f"its taper. {_format_remedy(recipe, _MIN_TAPER_S - tail_s, recipe.keep_s)}"
                )
    lead_s, tail_s = (int(seconds * recipe.sample_rate_hz) / recipe.sample_rate_hz for seconds in (lead_s, tail_s))
    return CropSettings(recipe.sample_rate_hz, recipe.keep_s, lead_s, tail_s)


def _check_waveform_fits(
    subject: str, length_s: float, crop: CropSettings | None, recipe: Recipe, max_delay_s: float
) -> None:
    """Reject a waveform that would wrap around the row's ends, which would add unphysical broadband power."""
    required_s = length_s + 2 * EDGE_MARGIN_S
    if recipe.start_s:
        earliest_s, latest_s = recipe.start_s.bounds
        required_s = latest_s - (crop.lead_s if crop else 0) + length_s + max_delay_s
        if earliest_s < max_delay_s:
            raise CcsnError(f"start_s must be at least the longest arrival delay, {max_delay_s:.4f} s.")
    if required_s > recipe.duration_s + 2 / recipe.sample_rate_hz:
        croppable_s = length_s - crop.lead_s - crop.tail_s if crop else 0
        remedy = _format_remedy(recipe, required_s - recipe.duration_s, croppable_s)
        raise CcsnError(f"{subject} lasts {length_s:.2f} s and does not fit. {remedy}")


def _format_remedy(recipe: Recipe, excess_s: float, croppable_s: float) -> str:
    """Advise a `duration_s` in eighths of a second (whole samples), and a `keep_s` only if one can work."""
    duration_s = math.ceil(8 * (recipe.duration_s + excess_s)) / 8
    remedy = f"Raise duration_s from {recipe.duration_s:g} to at least {duration_s:g}"
    keep_s = math.floor(100 * (croppable_s - excess_s) - 1e-6) / 100
    return f"{remedy}, or set keep_s to at most {keep_s:g}." if keep_s >= 0.1 else f"{remedy}."
