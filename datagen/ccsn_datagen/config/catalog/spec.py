"""The layout of a family's files: one entry under `catalogs:` in a recipe file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ccsn_datagen.config.base import ConfigModel
from ccsn_datagen.config.catalog.columns import infer_quantity
from ccsn_datagen.config.catalog.units import parse_length_cm

# The placeholders of `labels`, and the regular expression that each matches.
LABEL_PATTERNS = {"progenitor_mass_msun": r"\d+(?:\.\d+)?", "equation_of_state": "[^/]+?", "rotation": "[^/]+?"}


class CatalogSpec(ConfigModel):
    """The layout of a family's files. Times are in `time_unit`, on the file's own clock."""

    files: Annotated[str, Field(min_length=1)]
    mechanism: Literal["neutrino", "rotational"]
    columns: tuple[str, ...]
    time_unit: Literal["s", "ms"]
    strain_unit: str | None = None
    quadrupole_unit: Literal["g cm^2", "Msun cm^2", "kg m^2"] | None = None
    bounce_time: float | Literal["minimum"] | None = None
    start_time: float | None = None
    end_time: float | None = None
    sample_rate_hz: Annotated[float, Field(gt=0)] | None = None
    axisymmetric: bool | None = None
    simulations: str | dict[str, tuple[str, ...]] | None = None
    backward_time: Literal["restart", "cut"] = "restart"
    hdf5: str | tuple[str, ...] | None = None
    check_header: bool = True
    credit: str = ""
    labels: str | None = Field(None, exclude_if=lambda labels: labels is None)
    # Set by validation and not by users. It changes the id of the datasets that a corrected reader affects.
    reader_revision: int = Field(0, exclude_if=lambda revision: revision == 0)

    @property
    def quantity(self) -> str:
        """What the columns hold: polarisations, modes, or one of the tensors."""
        return infer_quantity(self.columns)

    @property
    def kind(self) -> str:
        """The basis of the prepared waveform: a key of `BASIS_KINDS`."""
        if self.quantity == "polarisations":
            return "polarisations" if "hcross" in self.columns or self.axisymmetric is False else "axisymmetric"
        return "modes" if self.quantity == "modes" else "tensor"

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        columns = tuple(name.lower() for name in columns)
        infer_quantity(columns)
        return columns

    @field_validator("strain_unit")
    @classmethod
    def _check_strain_unit(cls, unit: str | None) -> str | None:
        if unit is not None:
            parse_length_cm(unit)
        return unit

    @field_validator("simulations", mode="before")
    @classmethod
    def _check_simulations(cls, value: Any) -> Any:
        if isinstance(value, str) and value.count("{name}") != 1:
            raise ValueError("mark the simulation's part of the file name once with {name}, as in '{name}_view*.dat'.")
        if isinstance(value, dict):
            return {name: [files] if isinstance(files, str) else files for name, files in value.items()}
        return value

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, template: str | None) -> str | None:
        names = re.findall(r"\{(.*?)\}", template or "")
        if template is not None and not (names and len(set(names) & LABEL_PATTERNS.keys()) == len(names)):
            raise ValueError(
                f"expected a file name pattern with some of {{{'}, {'.join(LABEL_PATTERNS)}}}, each at most once."
            )
        return template

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        is_quadrupole = self.quantity.startswith("q")
        if is_quadrupole and (self.strain_unit or not self.quadrupole_unit):
            raise ValueError("a quadrupole moment takes quadrupole_unit (such as 'g cm^2') and no strain_unit.")
        if not is_quadrupole and (self.quadrupole_unit or not self.strain_unit):
            raise ValueError("these columns take strain_unit (such as '10 kpc' or 'cm') and no quadrupole_unit.")
        if "time" not in self.columns and self.sample_rate_hz is None:
            raise ValueError("name a 'time' column, or give sample_rate_hz.")
        if self.axisymmetric and self.kind != "axisymmetric":
            raise ValueError("an axisymmetric waveform is 'hplus' alone. Mark the other strain columns 'skip'.")
        # Revision 0 took the minimum of the first basis series, which for these kinds is not the equatorial h+.
        vars(self)["reader_revision"] = int(self.bounce_time == "minimum" and self.kind in ("modes", "tensor"))
        return self
