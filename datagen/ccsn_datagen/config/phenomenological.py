"""Priors of the phenomenological source. datasets.yaml holds their default values."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ccsn_datagen.config.base import ConfigModel
from ccsn_datagen.config.priors import Prior, limit_support

DURATION_S = 1.0
LINE_HALF_WIDTH_HZ = 256  # a line's envelope is drawn this far to either side of its carrier
TOP_HZ = 2048

Fraction = Annotated[Prior, limit_support(0, 1)]
Amplitude = Annotated[Prior, limit_support(1e-27, 1e-18)]
CarrierFrequency = Annotated[Prior, limit_support(0, TOP_HZ - LINE_HALF_WIDTH_HZ)]


class MixPrior(ConfigModel):
    no_bounce: float = Field(ge=0)
    with_bounce: float = Field(ge=0)
    bounce_only: float = Field(ge=0)

    @model_validator(mode="after")
    def _check_sum(self) -> Self:
        total = self.no_bounce + self.with_bounce + self.bounce_only
        if abs(total - 1) > 1e-6:
            raise ValueError(f"the three shares add up to {total:g}, not to 1")
        return self


class LinePrior(ConfigModel):
    fwhm_hz: Annotated[Prior, limit_support(1, LINE_HALF_WIDTH_HZ)]
    onset_s: Annotated[Prior, limit_support(0, 0.9 * DURATION_S)]
    duration_s: Annotated[Prior, limit_support(0.01, DURATION_S)]


class PnsPrior(LinePrior):
    start_hz: CarrierFrequency
    end_hz: CarrierFrequency
    bend: Annotated[Prior, limit_support(-2, 2)]  # beyond these the track overshoots its ends


class SasiPrior(LinePrior):
    probability: float = Field(ge=0, le=1)
    energy_share: Fraction
    frequency_hz: CarrierFrequency


class BroadbandPrior(ConfigModel):
    energy_share: Fraction
    top_hz: Annotated[Prior, limit_support(20, TOP_HZ)]
    slope: Annotated[Prior, limit_support(-4, 4)]


class BouncePrior(ConfigModel):
    h_rss: Amplitude
    frequency_hz: Annotated[Prior, limit_support(10, TOP_HZ)]
    decay_s: Annotated[Prior, limit_support(1e-4, 0.05)]
    rise_s: float = Field(gt=0, le=0.05)
    time_s: float = Field(ge=0, le=0.5 * DURATION_S)


class PhenomenologicalPrior(ConfigModel):
    mix: MixPrior
    h_rss: Amplitude
    polarised_fraction: Fraction
    ellipticity_deg: Annotated[Prior, limit_support(-45, 45)]
    pns: PnsPrior
    sasi: SasiPrior
    broadband: BroadbandPrior
    bounce: BouncePrior
