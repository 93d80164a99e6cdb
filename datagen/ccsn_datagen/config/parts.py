"""The parts of a recipe, as users write them and as injectors receive them."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ccsn_datagen.config.base import ACCEPT_SCALAR, ConfigModel
from ccsn_datagen.config.phenomenological import PhenomenologicalPrior
from ccsn_datagen.config.priors import Prior, SnrPrior, limit_support
from ccsn_schema.format import constants
from ccsn_schema.format.manifest import ArrayName, is_signal_class

DistancePrior = Annotated[Prior, limit_support(1e-3, 1e7)]
Split = Literal["all", "train", "test"]
Label = Literal["noise", "signal", "glitch", "rotational", "neutrino"]
Names = Annotated[list[str], ACCEPT_SCALAR, Field(min_length=1)]
Arrays = Annotated[list[ArrayName], ACCEPT_SCALAR, Field(min_length=1)]
GlitchKind = Literal["blip", "sine_gaussian", "scattered_light", "noise_burst", "drifting_line", "impulse"]


class GlitchRecipe(ConfigModel):
    """The glitch population. `model`, `alpha` and `f_high_hz` are gengli's settings, and apply to blips only."""

    snr: SnrPrior
    model: Literal["H1", "L1"]
    alpha: float = Field(ge=0, le=1)
    f_high_hz: float = Field(gt=0)
    kind: GlitchKind = Field("blip", exclude_if=lambda kind: kind == "blip")


class PartOverrides(ConfigModel):
    """The recipe settings that a part may replace. None inherits the recipe's value."""

    arrays: Arrays | None = None
    families: Names | None = None
    split: Split | None = None
    distance_kpc: DistancePrior | None = None
    snr: SnrPrior | None = None
    min_snr: float | None = Field(None, ge=0)
    own_delays: bool | None = None

    @model_validator(mode="after")
    def _check_amplitude_prior(self) -> Self:
        if self.distance_kpc and self.snr:
            raise ValueError("give either distance_kpc or snr: each is derived from the other")
        return self


class PartRecipe(PartOverrides):
    """One entry under `parts`."""

    share: float = Field(gt=0)
    label: Label
    phenomenological: PhenomenologicalPrior | None = None
    glitch: GlitchRecipe | None = None


@dataclass(frozen=True)
class ResolvedPart:
    """Every setting that decides the rows of one part, after inheritance from the recipe.

    Attributes:
        families: those of the part's class; empty for noise and glitches.
        amplitude_prior: whether `amplitude` is the prior of the network SNR or of the distance in kpc.
        amplitude: for a glitch part `glitch.snr`, and for a noise part an SNR of 0.
        start_s: the prior of the waveform's start, or "uniform" for any start at which all of it fits in the row.
    """

    name: str
    label: Label
    arrays: list[ArrayName]
    families: list[str]
    split: Split
    amplitude_prior: Literal["snr", "distance"]
    amplitude: Prior
    amplitude_scale: float
    min_snr: float
    own_delays: bool
    start_s: Prior | Literal["uniform"]
    gps_time: Prior
    phenomenological: PhenomenologicalPrior
    glitch: GlitchRecipe

    @property
    def is_signal(self) -> bool:
        """Whether the rows contain supernovae."""
        return is_signal_class(self.label)

    @property
    def catalog_families(self) -> list[str]:
        return [family for family in self.families if family != constants.PHENOMENOLOGICAL]
